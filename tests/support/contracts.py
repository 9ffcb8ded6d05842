"""An import contract that pyproject.toml names. The stock ones cannot match part of a name."""

from importlinter import Contract, ContractCheck, output


def is_private(module):
    return module.startswith("pool_client._")


def is_core(module):
    return is_private(module) or module in ("pool_client", "pool_client.toolkit")


class PublicClient(Contract):
    """Only the client's core imports its private modules. A new adapter needs no entry here."""

    def check(self, graph, verbose):
        found = sorted(
            f"{importer} -> {module}"
            for module in filter(is_private, graph.modules)
            for importer in graph.find_modules_that_directly_import(module)
            if not is_core(importer)
        )
        return ContractCheck(kept=not found, metadata={"imports": found})

    def render_broken_contract(self, check):
        for each in check.metadata["imports"]:
            output.print_error(f"{each}: import it from pool_client or pool_client.toolkit")
