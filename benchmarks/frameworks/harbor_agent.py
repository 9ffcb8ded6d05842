from harbor.agents.nop import NopAgent

from benchmarks.frameworks.work import solve


class Agent(NopAgent):
    async def run(self, instruction, environment, context):
        await solve(environment.exec)
