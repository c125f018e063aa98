"""The job of batch_job.py on Ray, with a model in each worker. Needs `pip install ray`.

It starts a cluster on this machine, or joins the one that RAY_ADDRESS names. There, every node
needs llamarail, and this folder and the model file at the same paths.
"""

import json
import os
import site
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

# Ray reads these when it is imported.
if "RAY_ADDRESS" not in os.environ:
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"  # On any system: listen on loopback only.

import ray
from batch_job import ROWS, Verdict
from demo_model import model_path
from ray.util import ActorPool

import llamarail as lr

WORKERS = 2


# If a worker dies, Ray starts another and gives it the same row.
@ray.remote(num_cpus=1, max_restarts=3, max_task_retries=3)
class Worker:
    def __init__(self, path: Path, constraint: lr.Constraint[Verdict]) -> None:
        self.model = lr.LlamaCpp(path, n_ctx=1024, n_threads=1, n_threads_batch=1)
        self.constraint = constraint

    def run(self, row: dict[str, str]) -> dict[str, Any]:
        try:
            value = self.model.generate(row["prompt"], self.constraint)
        except lr.LlamarailError as error:
            return {"id": row["id"], "error": {"type": type(error).__name__, "message": str(error)}}
        return {"id": row["id"], "value": value.model_dump(mode="json")}


@contextmanager
def local_cluster(**options: Any) -> Iterator[None]:
    """A cluster that talks to nothing outside this machine."""
    # Even with its statistics off, Ray asks cloud metadata services where it runs, unless it finds
    # a cluster file in the home folder. So its processes get a home with an empty one.
    with tempfile.TemporaryDirectory() as home:
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        os.environ.update(HOME=home, USERPROFILE=home, PYTHONUSERBASE=site.getuserbase())
        with ray.init("local", num_cpus=WORKERS, include_dashboard=False, **options):
            yield


def main() -> None:
    # A constraint is picklable, so it is built once and sent to every worker.
    path, constraint = model_path(), lr.typed(Verdict)
    # The workers import Verdict from this folder.
    environment = {"env_vars": {"PYTHONPATH": str(Path(__file__).resolve().parent)}}
    cluster = ray.init if "RAY_ADDRESS" in os.environ else local_cluster
    with cluster(runtime_env=environment):
        pool = ActorPool([Worker.remote(path, constraint) for _ in range(WORKERS)])
        for record in pool.map(lambda worker, row: worker.run.remote(row), ROWS):
            print(json.dumps(record), flush=True)


if __name__ == "__main__":
    main()
