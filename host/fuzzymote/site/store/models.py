"""The tables of the devices' desired states: `models`, `pushes` and `requests`."""

from collections.abc import Mapping, Sequence
from itertools import starmap
from typing import NamedTuple

import msgspec

from fuzzymote.site.store.metadata import MetadataKey, MetadataTable
from fuzzymote_math.protocol.frames import NO_MODEL

_IS_LATEST_PUSH = "pushes.id IN (SELECT max(id) FROM pushes GROUP BY device)"


class TargetModel(NamedTuple):
    """The model that was last pushed to a device."""

    model_id: int
    input_names: tuple[str, ...]


class DeployedModel(NamedTuple):
    """A model, and the number of devices that have it as their target."""

    name: str
    model_json: bytes
    blob: bytes
    device_count: int


class DeviceRequests(NamedTuple):
    """A device's pending requests: to send its model, and to report each sample at once."""

    pull_token: int
    live_until: int


class ModelTables(MetadataTable):
    """Models, the history of pushes, and requests. Each change of a desired state raises the revision."""

    def get_desired_state_revision(self) -> int:
        """Return a number that changes with every push, rollback and request."""
        return int(self.get_metadata(MetadataKey.DESIRED_STATE_REVISION))

    def insert_model(
        self,
        model_id: int,
        name: str,
        input_names: Sequence[str],
        class_names: Sequence[str],
        model_json: bytes,
        blob: bytes,
    ) -> None:
        """Store the model `name` with its `input_names` and `class_names`, unless `model_id` is stored.

        `model_json` is its file, and `blob` its fixed-point form for devices.
        """
        encode = msgspec.json.encode
        self._execute(
            "INSERT OR IGNORE INTO models VALUES (?, ?, ?, ?, ?, ?)",
            (model_id, name, encode(input_names), encode(class_names), model_json, blob),
        )

    def assign_model_name(self, model_id: int, name: str) -> None:
        """Give `name` to the model `model_id`. Another model with that name gets a distinguishing suffix."""
        with self.open_transaction():
            self._execute(
                "UPDATE models SET name = printf('%s (earlier, %08x)', name, id) WHERE name = ?", (name,)
            )
            self._execute("UPDATE models SET name = ? WHERE id = ?", (name, model_id))

    def find_model_json(self, blob: bytes) -> bytes | None:
        """Return the file of the model whose device form is `blob`, or None."""
        model_json: bytes | None = self._fetch_value("SELECT json FROM models WHERE bytes = ?", (blob,))
        return model_json

    def get_model_names(self) -> dict[int, str]:
        """Return the name of each model, by model id."""
        return dict(self._execute("SELECT id, name FROM models"))

    def get_class_names(self) -> dict[int, list[str]]:
        """Return the class names of each model, by model id."""
        rows = self._execute("SELECT id, classes FROM models")
        return {model_id: msgspec.json.decode(names_json) for model_id, names_json in rows}

    def get_pushed_model_blobs(self) -> dict[int, bytes]:
        """Return the device form of each model in the history of pushes, by model id."""
        return dict(self._execute("SELECT id, bytes FROM models WHERE id IN (SELECT model FROM pushes)"))

    def get_deployed_models(self, limit: int) -> list[DeployedModel]:
        """Return at most `limit` of the devices' target models, the most widely used first."""
        rows = self._execute(
            f"""SELECT name, json, bytes, count(*) AS devices FROM pushes JOIN models ON models.id = model
                WHERE {_IS_LATEST_PUSH} GROUP BY models.id ORDER BY devices DESC LIMIT ?""",
            (limit,),
        )
        return list(starmap(DeployedModel, rows))

    def get_target_models(self) -> dict[int, TargetModel]:
        """Return the target of each device that has had a push, by device id."""
        rows = self._execute(
            f"""SELECT device, model, inputs FROM pushes LEFT JOIN models ON models.id = model
                WHERE {_IS_LATEST_PUSH}"""
        )
        return {
            device_id: TargetModel(model_id, msgspec.json.decode(inputs_json or "[]", type=tuple[str, ...]))
            for device_id, model_id, inputs_json in rows
        }

    def record_push(self, model_ids: Mapping[int, int]) -> None:
        """Make `model_ids`, by device id, the targets, as one push. It omits devices that do not change."""
        with self.open_transaction():
            current_ids = {
                device_id: target.model_id for device_id, target in self.get_target_models().items()
            }
            push_number = self._fetch_value("SELECT max(push) FROM pushes", default=0) + 1
            self._execute_many(
                "INSERT INTO pushes VALUES (NULL, ?, ?, ?)",
                [
                    (device_id, model_id, push_number)
                    for device_id, model_id in model_ids.items()
                    if current_ids.get(device_id) != model_id
                ],
            )
            self.increment_counter(MetadataKey.DESIRED_STATE_REVISION)

    def get_last_push_device_ids(self) -> list[int]:
        """Return the ids of the devices in the site's latest push."""
        rows = self._execute("SELECT device FROM pushes WHERE push = (SELECT max(push) FROM pushes)")
        return [device_id for (device_id,) in rows]

    def undo_push(self, device_id: int) -> int | None:
        """Undo the latest push to `device_id`. Return its new target model id, or None if it had no push."""
        with self.open_transaction():
            rows = self._execute(
                "SELECT id, model FROM pushes WHERE device = ? AND push ORDER BY id DESC LIMIT 2",
                (device_id,),
            ).fetchall()
            match rows:
                case [(row_id, _), (_, model_id)]:
                    self._execute("DELETE FROM pushes WHERE id = ?", (row_id,))
                case [(row_id, _)]:
                    # Without a target, the device would keep its model. Push number 0 is never undone.
                    model_id = NO_MODEL
                    self._execute("UPDATE pushes SET model = ?, push = 0 WHERE id = ?", (model_id, row_id))
                case _:
                    return None
            self.increment_counter(MetadataKey.DESIRED_STATE_REVISION)
        return int(model_id)

    def get_requests(self) -> dict[int, DeviceRequests]:
        """Return the requests of each device that has had any, by device id."""
        rows = self._execute("SELECT device, pull, live_until FROM requests")
        return {device_id: DeviceRequests(*fields) for device_id, *fields in rows}

    def set_pull_token(self, device_id: int, token: int) -> None:
        """Request the model of `device_id`, which sends it once for each new `token`."""
        self._set_request(device_id, "pull", token)

    def set_live_until(self, device_id: int, end: int) -> None:
        """Request that `device_id` report each sample at once, until the time `end`."""
        self._set_request(device_id, "live_until", end)

    def _set_request(self, device_id: int, column: str, value: int) -> None:
        with self.open_transaction():
            self._execute("INSERT OR IGNORE INTO requests (device) VALUES (?)", (device_id,))
            self._execute(f"UPDATE requests SET {column} = ? WHERE device = ?", (value, device_id))
            self.increment_counter(MetadataKey.DESIRED_STATE_REVISION)
