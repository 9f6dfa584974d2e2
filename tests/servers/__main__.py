"""`python -m tests.servers` downloads ahead of time what the tests would fetch on first use."""

from concurrent.futures import ThreadPoolExecutor

from tests.servers import kafka, softroce, statsd, yarn

with ThreadPoolExecutor() as pool:
    steps = (kafka.class_path, yarn.class_path, statsd.installation, softroce.image)
    for download in [pool.submit(step) for step in steps]:
        print(download.result())
