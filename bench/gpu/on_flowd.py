"""flowd, by its own clock: from a step's start in the daemon until its loss is on the host."""

from bench.gpu.models import Model
from bench.gpu.task import Session, ask, flowd_task, gpus_of
from bench.gpu.timing import CHECKED_STEPS, Measurement, median_round


def measure(model: Model, seconds: float, graph: bytes, module: str) -> Measurement:
    with flowd_task("--gpus=0", f"--gpu-module={module}") as task:
        gpus_of(task)
        session = Session(task, graph)
        x, labels = model.data(model.batch)
        session.run([], {"x": x, "labels": labels, **model.weights()}, ["initialise"])
        losses = [float(session.run(["loss"], {}, ["train"])[0]) for _ in range(CHECKED_STEPS)]

        def total_seconds() -> float:
            plans = ask(task, "session", "show", session.handle)["plans"]
            return float(sum(plan["runs"] * plan["mean_seconds"] for plan in plans))

        def mean_of(steps: int) -> float:
            before = total_seconds()
            task.flowctl("session", "run", session.handle, "--fetch=loss", "--target=train", f"--repeat={steps}")
            return (total_seconds() - before) / steps

        return Measurement(losses, median_round(mean_of, seconds))
