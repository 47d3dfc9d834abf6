"""The tables that keep old records readable after site.toml changes: `schemes`, `stations`, `memberships`."""

import msgspec

from fuzzymote.site.config import Site
from fuzzymote.site.scheme import Scheme, build_scheme
from fuzzymote.site.store.connection import Database


class RegistryTables(Database):
    """Every scheme, device name and head membership that the site has had."""

    def register_site(self, site: Site) -> None:
        """Store the scheme, device names and memberships of `site`, in addition to the earlier ones."""
        scheme, devices = build_scheme(site), site.devices
        with self.open_transaction():
            self._execute(
                "INSERT OR IGNORE INTO schemes VALUES (?, ?)", (scheme.id, msgspec.json.encode(scheme))
            )
            self._execute_many(
                "INSERT OR REPLACE INTO stations VALUES (?, ?)",
                [(device.id, name) for name, device in devices.items()],
            )
            self._execute_many(
                "INSERT OR IGNORE INTO memberships VALUES (?, ?)",
                [(devices[device.head].id, device.id) for device in devices.values() if device.head],
            )

    def get_schemes(self) -> dict[int, Scheme]:
        """Return every registered scheme, by id."""
        rows = self._execute("SELECT id, json FROM schemes")
        return {scheme_id: msgspec.json.decode(scheme_json, type=Scheme) for scheme_id, scheme_json in rows}

    def get_station_names(self, site: Site) -> dict[int, str]:
        """Return names by device id, including the devices that have been removed from `site`."""
        registered_names = {
            device_id: f"{name} (id {device_id})" if name in site.devices else name
            for device_id, name in self._execute("SELECT id, name FROM stations")
        }
        return registered_names | {device.id: name for name, device in site.devices.items()}

    def get_memberships(self) -> set[tuple[int, int]]:
        """Return every registered pair of a head's id and a member's id."""
        return set(self._execute("SELECT head, device FROM memberships"))
