from tests.script.sema.llm.servers import no_providers, serve  # noqa: F401
