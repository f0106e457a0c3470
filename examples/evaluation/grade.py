"""Grades answers, each in a fork of one prepared sandbox. docs/guides/evaluation.md explains it."""

from concurrent.futures import ThreadPoolExecutor

from e2b import TimeoutException
from e2b_code_interpreter import Sandbox

SETUP = "numbers = list(range(1, 101))"
TASK_SECONDS = 2
EXPECTED = "5050"

# What a model might answer to "add up numbers".
ANSWERS = {
    "empties-the-input": "numbers.clear(); sum(numbers)",
    "right": "sum(numbers)",
    "raises": "numbers.sum()",
    "never-ends": "import time; time.sleep(3600)",
}


def grade(fork: Sandbox | Exception, answer: str) -> str:
    """Compares here, where the answer's code cannot read or change what is expected."""
    if isinstance(fork, Exception):
        return f"not run: {fork}"
    with fork:
        try:
            execution = fork.run_code(answer, timeout=TASK_SECONDS)
        except TimeoutException:
            return "timed out"
    if execution.error:
        return f"raised {execution.error.name}"
    return "passed" if execution.text == EXPECTED else "wrong"


def main() -> None:
    with Sandbox.create(template="base", timeout=300, metadata={"run": "sums"}) as prepared:
        if error := prepared.run_code(SETUP).error:
            raise SystemExit(error.traceback)
        forks = prepared.fork(count=len(ANSWERS), timeout=60)
    with ThreadPoolExecutor() as pool:
        for name, verdict in zip(ANSWERS, pool.map(grade, forks, ANSWERS.values()), strict=True):
            print(f"{name}: {verdict}")


if __name__ == "__main__":
    main()
