"""The project's own linters refuse what they should, and nothing else."""

import pytest

from lab.util import ROOT, run

CHAIN = "give each step a statement of its own: rc = rc ?: step(err);"
IF = "write rc = rc ?: step(err); in place of this if"
FOLDERS = ("base", "sysfs", "netlink", "settings", "state", "nic", "cdi", "plugin", "examples")


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("return a(x, err) ?: b(err);", CHAIN),
        ("rc = a(&err)\n\t?: b(&err);", CHAIN),
        ("rc = rc ?: a(f(x), &call->err) /* why */ ?: b(err);", CHAIN),
        ("if (rc == 0)\n\trc = b(err);", IF),
        ("if (!rc) /* why */\n\trc =\n\t\tb(err);", IF),
        ('if (rc == 0) {\n\trc = b(";", err);\n}', IF),
        ("\t" * 13 + "x" * 7, "the line has 111 columns, and the limit is 110"),
        ("\t" * 13 + "─" * 6, None),
        ("rc = rc ?: a(err);\nreturn rc ?: b(err);", None),
        ("if (rc == 0 && wanted)\n\trc = b(err);", None),
        ("if (rc == 0)\n\t*ret = TAKE(x);", None),
        ('rc = a(getenv("A") ?: "b", err);', None),
        ('/* a(err) ?: b(err) */ f(\'"\', "a(err) ?: b(err)");', None),
    ],
)
def test_steps_are_chained_in_one_way(code, message, tmp_path):
    path = tmp_path / "sample.c"
    path.write_text(f"/* Two\n * lines. */\n{code}\n")
    done = run(ROOT / "scripts/check-steps", path, check=False)
    assert (done.returncode, done.stderr) == ((1, f"{path}:3: {message}\n") if message else (0, ""))


@pytest.mark.parametrize(
    ("name", "code", "message"),
    [
        ("nic/a.c", '\tint fd = lock_take(file, "key", 0, err);', "state_lock()"),
        ("plugin/kubelet/a.c", "\treturn lock_take_shared(file, key, 0, err);", "state_lock()"),
        ("cdi/a.c", '\treturn xasprintf("%s/run/%s", record->state_dir, uid);', "state_path()"),
        ("examples/minimal/a.c", '#include "nic/nic.h"', "may not include from nic"),
        ("nic/a.c", "/* As lock_take() does. */", None),
        ("state/a.c", '\treturn lock_take(xasprintf("%s/lock", state_dir), key, 0, err);', None),
        ("plugin/kubelet/sockets.c", "\treturn lock_take(file, key, 0, err);", None),
    ],
)
def test_each_folder_keeps_to_its_job(name, code, message, tmp_path):
    for folder in FOLDERS:
        (tmp_path / folder).mkdir()
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text(f"{code}\n")
    done = run(ROOT / "scripts/check-includes", tmp_path, check=False)
    if message:
        assert done.returncode == 1
        assert done.stderr.startswith(f"{name}:1: ")
        assert message in done.stderr
    else:
        assert (done.returncode, done.stderr) == (0, "")
