# shellcheck shell=bash
# The watchdog's work while a live process runs: it feeds the process's input, obeys the server's
# orders from the stream, and kills the process if the stream ends. lifeline.py sends the orders.
#
# It never waits for the process, so it hears a kill or a hang-up even when the input is full.
# Its marks go through the supervisor's relays, behind the output that was written before them.
attend() {
    local leader=$1 tag=$2 nonce=$3 order first second third data wrote=0
    exec 5<> <(:)
    exec 6>/dev/fd/5 5<&-
    echo "/proc/$BASHPID/fd/6" >&8 # The runner opens its input there.
    while :; do
        if ! read -r order first second third; then
            kill_tree "$leader" "$tag"
            break
        fi
        case $order in
            write)
                read -r -N "$first" data || continue
                {
                    trap '' PIPE
                    printf %b "$data" >&6
                    printf '\1%s taken\2' "$nonce" >"/proc/$$/fd/5"
                } &
                wrote=1
                ;;
            close) exec 6>&- ;;
            signal) kill -s "$first" -- "-$second" ;;
            kill) kill_tree "$leader" "$tag" ;;
            resize) stty -F "$first" cols "$second" rows "$third" ;;
            nudge) printf '\1%s nudge\2' "$nonce" >"/proc/$$/fd/$((4 + first))" 6>&- & ;;
            bye) break ;;
        esac
    done <&4
    # A job that the process left behind may hold its input open, and never read it.
    # shellcheck disable=SC2046 # One word a pid.
    ((wrote)) && kill -KILL $(jobs -pr)
    wait
    exec 6>&-
    echo >&8
}
