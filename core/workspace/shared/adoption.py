"""Record the uploads of a project that was stored before Headwater kept that record."""

from collections.abc import Iterable
from itertools import chain
from pathlib import Path

from headwater.errors import InputError
from headwater.ledger.chain import Ledger
from headwater.ledger.entries import Build, Receipt
from headwater.progress import log
from headwater.storage.store import CHECKSUMS, SHA256
from headwater.workspace.shared.bucket import Bucket
from headwater.workspace.shared.store import parse_manifest, read_manifest


def adopt(bucket: Bucket, ledger: Ledger, run_ids: Iterable[str], store_root: Path) -> None:
    """Record each key that the ledger, a manifest or one of Headwater's MLflow runs accounts for.

    `store_root` is the working copy, where a killed upload leaves the manifest that it never sent.
    """
    in_use = bucket.s3.keys_in_use("")
    objects = {f"objects/{namespace}/{name}" for namespace, name in ledger.stored_objects()}
    if objects and objects.isdisjoint(in_use):
        raise InputError(
            "storage.bucket holds none of the objects that the project's ledger names. Correct it,"
            " or restore the bucket."
        )
    drafts = (store_root.glob(f"{folder}/**/{CHECKSUMS}") for folder in ("scratch", "unfinished"))
    manifests = [parse_manifest(path.read_bytes()) or {} for path in chain(*drafts)]
    for version in bucket.s3.versions("objects/"):
        if version.is_delete_marker:
            continue
        if manifest := read_manifest(bucket.s3, version.key, version.id):
            objects.add(version.key)
            manifests.append(manifest)
    files = {f"files/{sha256}" for manifest in manifests for sha256 in manifest.values()}
    runs = {*run_ids, *(build.mlflow_run_id for build in ledger.history(Build))}
    all_artifacts = (key for key in in_use if key.startswith("artifacts/"))
    artifacts = {key for key in all_artifacts if key.split("/")[1] in runs}
    receipts = {f"receipts/{r.id}/{file}" for r in ledger.history(Receipt) for file in r.files}
    bucket.record(in_use & (objects | files | artifacts | receipts))

    others = (key.partition("/") for key in sorted(in_use - files))
    if hashes := [name for top, _, name in others if top == "files" and SHA256.fullmatch(name)]:
        log.warning(
            f"No object of this project lists {len(hashes):,} file(s) in {bucket.uri}/files/, such"
            f" as {hashes[0]}. No erasure will delete them. If nobody else writes there, an"
            " interrupted command left them: delete them, with their old versions."
        )
