"""Objects in a real S3 server, each of which holds a mark."""

from functools import cache

from simulator.cells import removing
from simulator.places import Kind, unmarked
from simulator.places.lossy import Lossy
from simulator.writes import Write

_KEYS = ("logs/x", "logs/y", "report")


class Bucket(Lossy):
    FAULTS = {  # noqa: RUF012
        "lost PUT": ("request", b"PUT /"),
        "lost reply to PUT": ("reply", b"PUT /"),
        "lost DELETE": ("request", b"DELETE /"),
        "lost reply to DELETE": ("reply", b"DELETE /"),
    }

    def __init__(self, bucket):
        super().__init__(bucket.server.port)
        self.bucket, self.section = bucket, bucket.section(port=self.proxy.port)
        self._text = cache(lambda key, tag: bucket.get(key).decode())
        for key in _KEYS[:2]:
            bucket.put(key, b"base")
        bucket.ask("delete_object", Key=_KEYS[2])

    def cells(self):
        listed = self.bucket.ask("list_objects_v2").get("Contents", ())
        return {("objects", each["Key"]): self._text(each["Key"], each["ETag"]) for each in listed}


def put_object(random, mark, cells):
    cell = ("objects", random.choice(_KEYS))
    return Write(mark, "s3_put", {"key": cell[1], "content": mark}, lambda _: {cell: mark}, (cell,))


def delete_object(random, mark, cells):
    cell = ("objects", random.choice(_KEYS))
    return Write(mark, "s3_delete", {"key": cell[1]}, removing(*cell), (cell,))


def delete_prefix(random, mark, cells):
    gone = dict.fromkeys(("objects", key) for key in _KEYS[:2])
    return Write(mark, "s3_delete", {"prefix": "logs/"}, lambda _: gone, (*gone,), split="object")


def upload(random, mark, place):
    place.bucket.put(random.choice(_KEYS), mark.encode())


@unmarked
def remove_object(random, mark, place):
    place.bucket.ask("delete_object", Key=random.choice(_KEYS))


KINDS = {
    "s3": Kind(
        (put_object, put_object, delete_object, delete_prefix), (upload, upload, remove_object)
    )
}
