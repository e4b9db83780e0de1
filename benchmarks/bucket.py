"""Training from a bucket that is 30 ms away: PYTHONPATH=tests python benchmarks/bucket.py IMAGES DIR

It needs what `./check extras` installs, and FEEDBENCH_MINIO=.venv/minio/bin/minio. MinIO, and a proxy that adds the
delay and limits the link, run on loopback and share the cores with the loader. DIR keeps the exports for the next run.
"""

import argparse
import multiprocessing
import os
import sys
import tempfile
from collections import Counter
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

from epochs import first_pass, repeated, time_ratio
from goals import MISSED, report, run_workflow
from s3 import certify, s3_server, upload_folder
from s3_proxy import s3_proxy

from feedbench import open_dataset, open_loader
from feedbench.buckets import Url
from feedbench.measuring.hardware import usable_cores
from feedbench.measuring.processes import Call, run_fresh
from feedbench.studies.bucket import readers

SAMPLES, SHARD_SAMPLES, ROUNDS, DELAY_S = 4096, 128, 3, 0.03


def exported(table: Path, store: str) -> Path:
    form = {"store": store, "encoding": "original", "shard_samples": SHARD_SAMPLES}
    if not (link := table.parent / f"results/{store}/export").exists():
        run_workflow(table.parent, "export", name=store, images=str(table), export=form)
    return link.resolve()


def first_rate(passes: Call) -> float:
    outcome = run_fresh(partial(first_pass, passes), timeout_s=600)
    if outcome.status != "ok":
        sys.exit(outcome.status)
    return float(SAMPLES / outcome.values[0].seconds)


def first_epochs(bucket: Url, local: Path, work: readers.Work, name: str) -> None:
    calls: dict[str, Call] = {
        "link": partial(readers.fetch_objects, bucket / "shards"),
        "open_loader": partial(readers.own_loader, bucket / "shards", work),
        "local": partial(readers.own_loader, local, work),
        "LitData": partial(readers.litdata_loader, bucket / "litdata", work),
    }
    rounds = [{reader: first_rate(call) for reader, call in calls.items()} for _ in range(ROUNDS)]
    print(f"{name}, samples/s:", ", ".join(f"{each} {median(own[each] for own in rounds):,.0f}" for each in calls))
    share = median(own["open_loader"] / min(own["link"], own["local"]) for own in rounds)
    report(f"{name}: first epoch over the lesser of the link and the disk", share, low=0.8)
    report(f"{name}: first epoch over LitData's", median(own["open_loader"] / own["LitData"] for own in rounds), low=1)


def one_rank(url: Url, cache: Path, rank: int) -> int:
    options: dict[str, Any] = {"cache_dir": cache, "storage_options": url.options, "rank": rank, "world_size": 2}
    loader = open_loader(str(url), **options)
    return sum(len(labels) for _ in range(2) for _, labels in loader)


def later_epochs(url: Url, proxy: Any, local: Path, cache: Path) -> None:
    proxy.requests.clear()
    with multiprocessing.get_context("spawn").Pool(2) as pool:
        assert sum(pool.map(partial(one_rank, url, cache), range(2), 1)) == 2 * SAMPLES
    fetches = Counter((each.path, each.range) for each in proxy.gets(".h5"))
    report("Most fetches of any part of a shard, by two ranks in two epochs", max(fetches.values()), high=1)
    cached, plain = open_loader(str(url), cache_dir=cache, storage_options=url.options), open_loader(local)
    report("A later epoch's speed over the disk's", time_ratio(lambda: plain, lambda: cached, 5), low=0.9)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("images", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--links", type=float, nargs="+", default=[50, 125], help="in MB/s; 125 is 1 Gbit/s")
    given = parser.parse_args()
    given.folder.mkdir(parents=True, exist_ok=True)
    table = repeated(given.images, SAMPLES, given.folder.absolute())
    with tempfile.TemporaryDirectory() as name, s3_server(Path(name, "minio")) as server:
        folder, bucket = Path(name), server.new_bucket()
        upload_folder(local := exported(table, "hdf5_packed"), bucket / "shards")
        upload_folder(exported(table, "litdata") / "train.litdata", bucket / "litdata")
        work = readers.Work(open_dataset(local).targets, 224, usable_cores(), folder)
        certificate = certify(folder / "tls")  # LitData refuses plain HTTP.
        os.environ.update(AWS_CA_BUNDLE=str(certificate), SSL_CERT_FILE=str(certificate))
        for link in given.links:
            with s3_proxy(server.port, DELAY_S, 1e6 * link, certificate) as proxy:
                os.environ["AWS_ENDPOINT_URL"] = proxy.endpoint
                far = Url(bucket.url, proxy.options)
                first_epochs(far, local, work, f"{link:g} MB/s")
                if link == given.links[-1]:
                    later_epochs(far / "shards", proxy, local, folder / "cache")
    return len(MISSED) > 0


if __name__ == "__main__":
    sys.exit(main())
