"""`botpost pair`: link an account that has no credentials to copy."""

from pathlib import Path
from typing import Annotated

import typer

from botpost.errors import Refused
from botpost.provider import ProviderError

app = typer.Typer(name="pair", help="Pair an account by QR code.", no_args_is_help=True)


@app.callback()
def _group() -> None:
    """Keeps `wechat` a subcommand while it is the only one."""


@app.command()
def wechat(
    state_dir: Annotated[
        Path | None,
        typer.Option(
            help="Where the pairing is kept.",
            envvar="WECHAT_STATE_DIR",
            show_default="~/.local/state/botpost/wechat",
            file_okay=False,
        ),
    ] = None,
    base_url: Annotated[
        str | None, typer.Option(help="iLink's address, for tests.", envvar="WECHAT_BASE_URL")
    ] = None,
    channel_version: Annotated[
        str | None,
        typer.Option(help="The client version told to iLink.", envvar="WECHAT_CHANNEL_VERSION"),
    ] = None,
) -> None:
    """Show a QR code. Whoever scans it with WeChat becomes the account's owner."""
    try:
        _pair_wechat(state_dir, base_url=base_url, channel_version=channel_version)
    except (ImportError, OSError, ProviderError, Refused) as error:
        typer.echo(f"Not paired: {error}", err=True)
        raise typer.Exit(1) from None


def _pair_wechat(directory: Path | None, **options: str | None) -> None:
    from botpost.providers.extras import missing_extra
    from botpost.providers.wechat import pair
    from botpost.providers.wechat.state import State, default_directory

    try:
        import segno
    except ModuleNotFoundError as error:
        raise missing_extra("wechat", error.name) from error

    def show(content: str) -> None:
        typer.echo("Scan this with WeChat, then confirm on the phone:")
        segno.make_qr(content).terminal(compact=True)
        typer.echo(_printable(content))

    def ask() -> str:
        return str(typer.prompt("The digits shown on the phone"))

    directory = directory or default_directory()
    state = State(directory)
    earlier = state.pairing()
    pairing = pair(directory, show=show, ask=ask, **{k: v for k, v in options.items() if v})
    done = "Already paired" if pairing == earlier else "Paired"
    typer.echo(_printable(f"{done}: {pairing.account}, owned by {pairing.owner}."))
    typer.echo(f"The credential is in {state.path}, which only you can read.")
    if earlier not in (None, pairing):
        typer.echo("This is a new identity: restart the host, and renew its suspended Grant.")


def _printable(text: str) -> str:
    """What the server sent must not steer the terminal."""
    return "".join(c if c.isprintable() else "\ufffd" for c in text)
