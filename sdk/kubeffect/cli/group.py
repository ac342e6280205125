"""The top of the command line. It loads only the command that runs, so that `--help` is quick."""

import atexit
import gc
import io
import pkgutil
import re
import sys
from collections.abc import Mapping
from typing import Any

import click

from kubeffect.errors import EffectError, SetupError

Sections = Mapping[str, Mapping[str, tuple[str, str]]]
"""Under each heading of the help, each command's `module:function` and its summary."""

_LONG_FLAG = "--(namespace|output|context|kubeconfig|as|as-group)"
_FLAG_WITH_VALUE = re.compile(f"-[no]|{_LONG_FLAG}")
_WHOLE_FLAG = re.compile(f"-A|--all-namespaces|-[no].+|{_LONG_FLAG}=.*")


class Commands(click.Group):
    def __init__(self, *args: Any, sections: Sections, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._sections = sections
        self._entries = {name: entry for part in sections.values() for name, entry in part.items()}

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """As a program. Looking for garbage among its modules would take a third of a short run."""
        gc.disable()  # Until the command is loaded.
        atexit.register(gc.freeze)
        try:
            return super().__call__(*args, **kwargs)
        finally:
            gc.enable()

    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted(self._entries)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self._entries:
            return None
        place, summary = self._entries[cmd_name]
        command: click.Command = pkgutil.resolve_name(f"{__package__}.{place}")
        command.short_help = summary
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for heading, part in self._sections.items():
            with formatter.section(heading):
                formatter.write_dl([(f"{name:<11}", entry[1]) for name, entry in part.items()])

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """As with kubectl, its flags may come before the command, and `-o=json` is `-o json`."""
        end = args.index("--") if "--" in args else len(args)
        rest = [re.sub(r"^(-[no])=(?=[-a-z0-9]+$)", r"\1", arg) for arg in args[:end]] + args[end:]
        path: list[str] = []
        flags: list[str] = []
        command: click.Command | None = self
        while rest and isinstance(command, click.Group):
            if _WHOLE_FLAG.fullmatch(rest[0]):
                flags.append(rest.pop(0))
            elif _FLAG_WITH_VALUE.fullmatch(rest[0]):
                flags += [rest.pop(0) for _ in rest[:2]]
            else:
                path.append(rest.pop(0))
                command = command.get_command(ctx, path[-1])
        return super().parse_args(ctx, [*path, *flags, *rest] if path else [])

    def invoke(self, ctx: click.Context) -> Any:
        """What a user can mend is told without a traceback."""
        from pydantic import ValidationError

        from kubeffect.store.errors import StoreError

        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(errors="backslashreplace")
        if not gc.isenabled():
            gc.freeze()
            gc.enable()
        try:
            return super().invoke(ctx)
        except (SetupError, EffectError) as error:
            message = str(error)
        except StoreError as error:
            message = str(error.diagnose())
        except ValidationError as error:
            field = ".".join(map(str, error.errors()[0]["loc"]))
            message = (
                f"This release cannot read {field} of one {error.title}. If the cluster runs a "
                "newer release, upgrade kubeffect."
            )
        except ModuleNotFoundError as error:
            message = (
                f"This command needs the package {error.name}. Install kubeffect again with its "
                "extras: in a checkout, pip install '.[all]'"
            )
        from kubeffect.cli.output import printable_message

        message = printable_message(message)
        raise click.ClickException(message.replace("Next: kubeffect ", f"Next: {ctx.info_name} "))
