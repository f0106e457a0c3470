"""The generators of kernels that were running when their sandbox was forked or paused."""

import contextlib

from harness import cell

JAVASCRIPT = """
const c = require("crypto");
[
  Math.random(), c.randomUUID(), c.randomInt(2 ** 40), c.randomBytes(8).toString("hex"),
  crypto.getRandomValues(new Uint32Array(2)).join(),
  (await require("util").promisify(c.randomBytes)(8)).toString("hex"),
  c.generateKeyPairSync("ed25519").publicKey.export({ format: "jwk" }).x,
  process.env.E2B_SANDBOX_ID,
]
"""


def draw(sandbox):
    in_bash = cell(sandbox, "echo $RANDOM-$RANDOM-$RANDOM $E2B_SANDBOX_ID", language="bash").logs.stdout
    in_python = cell(sandbox, "import random; random.random()").text
    return [in_python, *"".join(in_bash).split(), *cell(sandbox, JAVASCRIPT, language="js").results[0].json]


@contextlib.contextmanager
def two_forks(sandbox):
    one, other = sandbox.fork(count=2)
    with one, other:
        yield one, other


def test_forks_differ_unless_the_user_chose_a_seed(base):
    draw(base)
    with two_forks(base) as (one, other):
        assert [a for a, b in zip(draw(one), draw(other), strict=True) if a == b] == []
    cell(base, "random.seed(1)")
    cell(base, "RANDOM=1", language="bash")
    with two_forks(base) as (one, other):
        assert draw(one)[:2] == draw(other)[:2] == draw(base)[:2]


def test_a_pause_does_not_restart_a_recording_s_sequence(server, new_sandbox):
    def seeded(sandbox):
        python, bash, _, javascript, *_ = draw(sandbox)
        return python, bash, javascript

    steady, paused = (new_sandbox(template="base", envs={"CAISSON_SEED": "7"}) for _ in range(2))
    first = seeded(steady)
    assert seeded(paused) == first
    paused.pause()
    paused.connect(**server.options)
    assert seeded(paused) == seeded(steady) != first
