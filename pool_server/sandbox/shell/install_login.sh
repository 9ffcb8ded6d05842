# shellcheck shell=bash
# Write the file that runner.sh reads before each command. $1 is the script that capture_login.sh
# printed and the rest are its files. The file fails once any of them has changed.
folder=/dev/shm/.swe-pool-$UID
script=$1 changed='1 -eq 0' number=0
shift
# shellcheck disable=SC2174 # Its parent is always there.
mkdir -p -m 700 "$folder" || exit
for file; do
    if [[ -e $file ]]; then
        # Older counts as well as newer: a backup may be put back.
        stamp=$folder/$((number++))
        touch -r "$file" "$stamp" || exit
        printf -v changed '%s || %q -nt %q || %q -ot %q' "$changed" "$file" "$stamp" "$file" "$stamp"
    else
        printf -v changed '%s || -e %q' "$changed" "$file"
    fi
done
printf '[[ %s ]] && return 1\n%s\nreturn 0\n' "$changed" "$script" >"$folder/login.$$" &&
    mv -f "$folder/login.$$" "$folder/login"
