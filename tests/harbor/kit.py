"""Small task folders in Harbor's layout."""

TEST_SH = """#!/bin/bash
python3 -m pytest /tests/test_outputs.py -rA

if [ $? -eq 0 ]; then
  echo 1 > /logs/verifier/reward.txt
else
  echo 0 > /logs/verifier/reward.txt
fi
"""
TESTS = """import pathlib


def test_the_secret_answer():
    assert pathlib.Path("answer").read_text() == "42\\n"
"""
OFFLINE = "[environment]\nallow_internet = false\n"


def write_task(folder, toml=OFFLINE, image="debian", files=None):
    """`files` adds to the usual ones, or with None takes one away."""
    usual = {
        "task.toml": toml,
        "instruction.md": "Write the answer.\n",
        "environment/Dockerfile": f"FROM {image}\nWORKDIR /app\n",
        "tests/test.sh": TEST_SH,
        "tests/test_outputs.py": TESTS,
        "solution/solve.sh": "#!/bin/bash\ncp /solution/answer .\n",
        "solution/answer": "42\n",
    }
    for name, content in (usual | (files or {})).items():
        if content is not None:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder
