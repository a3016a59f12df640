"""go-stacks.py TRUE FOLDED: sorts the instructions of each main.leaf* by how their decoded stack compares.

TRUE has the stacks that runtime.Callers gave. Prints JSON with the instructions under a true stack, under one that is
marked as unsure and true in the rest, and under a false one.
"""
import json
import re
import sys

# runtime.Callers hides the wrapper that a go statement with arguments makes.
WRAPPER = re.compile(r"\.(func|gowrap)\d+$")


def judge(frames, true_stacks):
    if frames in true_stacks or (WRAPPER.search(frames[0]) and frames[1:] in true_stacks):
        return "true"
    marks = [i for i, name in enumerate(frames) if name == "[unknown callers]" or name.endswith(" (guessed)")]
    sure = frames[marks[-1] + 1:] if marks else None
    if marks and any(stack[len(stack) - len(sure):] == sure for stack in true_stacks):
        return "marked"
    print("false:", ";".join(frames), file=sys.stderr)
    return "false"


def main():
    with open(sys.argv[1]) as lines:
        true_stacks = [line.strip().split(";") for line in lines]
    totals = {"true": 0, "marked": 0, "false": 0}
    with open(sys.argv[2]) as lines:
        for line in lines:
            stack, count = line.rsplit(" ", 1)
            frames = stack.split(";")
            leaves = [i for i, name in enumerate(frames) if name.startswith("main.leaf")]
            if leaves:
                totals[judge(frames[:leaves[0] + 1], true_stacks)] += int(count)
    print(json.dumps(totals))


main()
