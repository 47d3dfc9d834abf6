"""Settings and models on flash, named by their hash and downloaded in chunks."""

from hashlib import sha256

from fuzzymote_firmware.storage.file_names import BLOB_TEMPLATE, PARTIAL_BLOB_TEMPLATE, iter_matching_files
from fuzzymote_math.port import const
from fuzzymote_math.protocol.frames import (
    KEEP_CURRENT,
    MAX_BLOB_BYTES,
    MAX_CHUNK_BYTES,
    NO_MODEL,
    compute_blob_id,
)

TYPE_CHECKING = False
if TYPE_CHECKING:
    from fuzzymote_firmware.hardware import Storage

_HASH_BLOCK_BYTES = const(1024)


class BlobStore:
    """The blobs in `storage`. A download is renamed once its hash matches, so a blob is always complete."""

    def __init__(self, storage: "Storage") -> None:
        self._storage = storage
        self._blob_ids = {blob_id for _, (blob_id,) in iter_matching_files(storage, BLOB_TEMPLATE)}

    def has_blob(self, blob_id: int) -> bool:
        """Return whether `blob_id` needs no download: it is stored, or is a reserved id."""
        return blob_id in (KEEP_CURRENT, NO_MODEL) or blob_id in self._blob_ids

    def get_size(self, blob_id: int) -> int:
        """Return the size of `blob_id` in bytes, or 0 if it is not stored."""
        return self._storage.get_file_size(BLOB_TEMPLATE % blob_id)

    def read(self, blob_id: int) -> bytes:
        """Return the bytes of `blob_id`; none if it is not stored."""
        return self._storage.read(BLOB_TEMPLATE % blob_id)

    def read_chunk(self, blob_id: int, offset: int) -> bytes:
        """Return at most MAX_CHUNK_BYTES of `blob_id` from `offset`."""
        return self._storage.read(BLOB_TEMPLATE % blob_id, offset, MAX_CHUNK_BYTES)

    def get_downloaded_size(self, blob_id: int) -> int:
        """Return the number of bytes received so far in the download of `blob_id`."""
        return self._storage.get_file_size(PARTIAL_BLOB_TEMPLATE % blob_id)

    def append_chunk(self, blob_id: int, blob_size: int, chunk: bytes) -> bool:
        """Append `chunk` to the download of `blob_id`, of `blob_size` bytes. Return False on failure."""
        storage, name = self._storage, PARTIAL_BLOB_TEMPLATE % blob_id
        if not 0 < blob_size <= MAX_BLOB_BYTES:
            return False
        storage.append_to_file(name, chunk)
        if chunk and storage.get_file_size(name) < blob_size:
            return True
        checksum = sha256()
        for offset in range(0, storage.get_file_size(name), _HASH_BLOCK_BYTES):
            checksum.update(storage.read(name, offset, _HASH_BLOCK_BYTES))
        if compute_blob_id(checksum.digest()) != blob_id:
            storage.remove_file(name)
            return False
        storage.rename_file(name, BLOB_TEMPLATE % blob_id)
        self._blob_ids.add(blob_id)
        return True

    def remove_other_blobs(self, kept_ids: "set[int]") -> None:
        """Remove each blob and partial download whose id is not in `kept_ids`."""
        for name, (blob_id,) in iter_matching_files(self._storage, BLOB_TEMPLATE, PARTIAL_BLOB_TEMPLATE):
            if blob_id not in kept_ids:
                self._storage.remove_file(name)
                self._blob_ids.discard(blob_id)
