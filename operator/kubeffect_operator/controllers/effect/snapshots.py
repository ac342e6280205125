"""New doubts as the watch last showed them, which spares each the reads before its first check.

A snapshot may be a moment old. That is safe: every write is conditional, a check says which version
of the attempt it asked about, and the watch brings another pass for each change.
"""

import threading
import zlib

from kubeffect.api.effect import Effect
from kubeffect_operator.workqueue import Key

_MAX_COUNT, _MAX_BYTES = 20_000, 4096


class Snapshots:
    def __init__(self) -> None:
        self._kept: dict[Key, bytes] = {}
        # Doubts are much alike, so the first serves to compress the others to a tenth.
        self._sample = b""
        self._lock = threading.Lock()

    def keep(self, key: Key, effect: Effect) -> None:
        self.drop(key)
        text = effect.model_dump_json(exclude_none=True).encode()
        if len(text) <= _MAX_BYTES and len(self._kept) < _MAX_COUNT:
            with self._lock:
                self._sample = self._sample or text
            stream = zlib.compressobj(zdict=self._sample)
            self._kept[key] = stream.compress(text) + stream.flush()

    def drop(self, key: Key) -> None:
        self._kept.pop(key, None)

    def get(self, key: Key) -> Effect | None:
        if (packed := self._kept.get(key)) is None:
            return None
        return Effect.model_validate_json(zlib.decompressobj(zdict=self._sample).decompress(packed))
