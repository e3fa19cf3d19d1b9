"""Record the programs here, as logs and as a package: python tests/stored/make.py NAME.

It writes NAME.tar.xz. Add one whenever a format changes, and never replace one: they stand for the
recordings that people have kept. It needs Debian's python3 and MPICH, and works in namespaces of its
own so that the archive holds no path, host name or variable of the machine.
"""

import os
import shlex
import shutil
import socket
import subprocess
import sys
import tarfile
from pathlib import Path

from longpole.formats.logs.control import Settings
from longpole.recorder.environment import Probes
from longpole.recorder.finish import read_run, store
from longpole.recorder.launcher import launch

HERE = Path(__file__).resolve().parent
COMMANDS = {
    "threads": ["/usr/bin/python3", "-B", "threads.py"],
    "ranks": ["mpiexec.mpich", "-n", "2", "./ranks"],
}


def record(archive: Path) -> None:
    socket.sethostname("localhost")
    subprocess.run(["mount", "-t", "tmpfs", "none", "/mnt"], check=True)
    os.chdir("/mnt")
    shutil.copy(HERE / "threads.py", ".")
    flags = subprocess.check_output(
        [sys.executable, "-m", "longpole", "config", "--cflags", "--libs"], text=True
    )
    subprocess.run(
        ["mpicc.mpich", HERE / "ranks.c", *shlex.split(flags), "-o", "ranks"], check=True
    )
    with tarfile.open(archive, "x:xz") as tar:
        for name, command in COMMANDS.items():
            settings = Settings(include_modules=["__main__"], cpus=[0])
            run = launch(command, Path(f"{name}.rpdb"), settings, Probes(), replace=False)
            assert run.outcome.code == 0
            tar.add(run.folder / "logs", f"{name}/logs")
            store(read_run(run), run)
            tar.add(run.folder, f"{name}/package")


if __name__ == "__main__":
    if os.environ.get("PWD") == "/mnt":
        record(HERE / f"{sys.argv[1]}.tar.xz")
    else:
        private = ["unshare", "--map-root-user", "--mount", "--uts"]
        clean = {"PATH": "/usr/bin:/bin", "PWD": "/mnt"}
        sys.exit(subprocess.call([*private, sys.executable, __file__, sys.argv[1]], env=clean))
