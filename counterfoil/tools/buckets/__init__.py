"""Objects in Amazon S3 and compatible stores. It imports only `counterfoil.backend`.

Every step, a call or an undo, is a list of edits, each of which gives one key an object or takes it
away (`records`). `calls` and `undoing` work the edits out on a `view` of the bucket, which also
saves what they replace. `applying` makes them and reads them back, and `probing` looks for them
after a lost reply. Undos of different objects are prepared and made side by side, and `foresight`
learns what their keys hold from a `listing`.

The other files:

- `settings`, `backend`, `definitions`, `reads`, `diffs`: configuration, the backend contract, the
  tools, and what a person is shown.
- `client`, `store`, `quick_reads`, `writer`: botocore, the requests that read, and those that
  write. Importing botocore is slow, so `backend` imports `unit`, and with it all of these, only
  when it is used.
"""

from counterfoil.tools.buckets.backend import BucketsPlugin

plugin = BucketsPlugin()

__all__ = ["plugin"]
