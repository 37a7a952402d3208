import argparse
import asyncio
import logging
import os
import signal
import sys
import tempfile
import uuid
from importlib import import_module
from importlib.util import find_spec

from ag2_tealtiger.demo.team import DemoError, Setup, budget_for
from tealtiger.settings import load_settings
from tealtiger.storage import BackendMisconfigured, BackendUnavailable


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="python -m ag2_tealtiger.demo",
        description="Runs a governed AG2 group chat with one process for each agent.",
    )
    parser.add_argument(
        "--backend",
        metavar="URL",
        help="a store such as redis://localhost:6379, used under a new namespace"
        " (default: a temporary SQLite file)",
    )
    parser.add_argument(
        "--model",
        metavar="NAME",
        help="a real model such as gpt-4o-mini, reached through OPENAI_API_KEY and OPENAI_BASE_URL"
        " (default: a scripted model)",
    )
    return parser.parse_args()


def check_openai() -> None:
    if find_spec("openai") is None:
        raise DemoError("--model needs OpenAI's client: pip install 'ag2[openai]'.")
    if not os.environ.get("OPENAI_API_KEY"):
        raise DemoError("--model needs OPENAI_API_KEY. Set OPENAI_BASE_URL too for another provider.")


def run(backend: str | None, model: str | None) -> None:
    if model is not None:
        check_openai()
    budget = budget_for(model, load_settings().prices)
    # Windows cannot delete a file that a killed process has yet to let go of.
    with tempfile.TemporaryDirectory(prefix="tealtiger-demo-", ignore_cleanup_errors=True) as folder:
        url = f"sqlite:///{folder}/store.db" if backend is None else backend
        setup = Setup(url, f"demo-{uuid.uuid4().hex[:8]}", budget, model, backend is None, folder)
        with setup.guard() as guard:
            if guard.store.backend.in_process:
                raise DemoError(
                    "Processes cannot share that backend. Name a SQLite, PostgreSQL or Redis URL."
                )
            guard.store.sync()  # a guard starts even when its store is down
            import_module("ag2_tealtiger.v1")  # says how to get an AG2 that is missing or too old
            from ag2_tealtiger.demo.chat import run_chat

            asyncio.run(run_chat(guard, setup))


def main() -> int:
    arguments = parse_arguments()
    logging.disable()  # the story tells of all that the libraries would log
    signal.signal(signal.SIGTERM, lambda *_: signal.raise_signal(signal.SIGINT))
    try:
        run(arguments.backend, arguments.model)
    except (DemoError, ImportError, ValueError, BackendMisconfigured, BackendUnavailable) as error:
        print(f"The demo stopped. {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    return 0


if __name__ == "__main__":
    sys.exit(main())
