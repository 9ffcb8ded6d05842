"""One task for `vf-validate`, in the image that TASK_IMAGE names."""

import os

import verifiers.v1 as vf


class SubTask(vf.Task[vf.TaskData]):
    async def validate(self, runtime: vf.Runtime) -> bool:
        await runtime.write("calc.py", b"def sub(a, b):\n    return a - b\n")
        return await self.passes(runtime) == 1

    @vf.reward(weight=1.0)
    async def passes(self, runtime: vf.Runtime) -> float:
        check = await runtime.run(["python3", "-c", "from calc import sub"], {})
        return float(check.exit_code == 0)


class SubTaskset(vf.Taskset[SubTask, vf.TasksetConfig]):
    def load(self) -> list[SubTask]:
        data = vf.TaskData(prompt="Add sub.", image=os.environ["TASK_IMAGE"], workdir="/testbed")
        return [SubTask(data, self.config.task)]


__all__ = ["SubTaskset"]
