"""fuzzymote status"""

from fuzzymote.commands._site_flags import SiteArgument
from fuzzymote.console import JsonFlag, print_json, stdout_console
lazy from fuzzymote.commands._status_view import build_status_view
lazy from fuzzymote.site.config import load_site
lazy from fuzzymote.site.history.status import read_site_status
lazy from fuzzymote.site.store import Store

PANEL = "Run a network"


def command(site_directory: SiteArgument, json: JsonFlag = False) -> None:
    """Show each device's last contact, battery, model, losses and faults."""
    site = load_site(site_directory)
    with Store(site) as store:
        status = read_site_status(site, store)
    if json:
        print_json(status)
    else:
        stdout_console.print(build_status_view(site, status), soft_wrap=False)
