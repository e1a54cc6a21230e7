"""The features of the library that the sweep times at two sizes."""

import trials
from clusters import SECURE_KAFKA
from contenders import OURS, OURS_WITH_EXTRAS, OURS_WITH_METRICS, OURS_WITH_SPANS
from growth import of_trial
from session import Load
from trials import Trial

LARGE, MEDIUM, SMALL = Load(200_000), Load(20_000), Load(2_000)

LIBRARY = [
    of_trial("batches", Trial(trials.read, OURS, "batches", LARGE)),
    of_trial("sync-handler", Trial(trials.read, OURS, "sync-handler", LARGE)),
    of_trial("key-order", Trial(trials.read, OURS, "key-order", LARGE)),
    of_trial("key-order-hot-key", Trial(trials.read, OURS, "key-order", Load(100_000, keys=1))),
    of_trial("no-order", Trial(trials.read, OURS, "no-order", LARGE)),
    of_trial("retries", Trial(trials.read, OURS, "retries", MEDIUM)),
    of_trial("retry-topics", Trial(trials.read, OURS, "retry-topics", MEDIUM)),
    of_trial("dead-letters", Trial(trials.read_and_publish, OURS, "dead-letters", SMALL)),
    of_trial("relay", Trial(trials.read_and_publish, OURS, "relay", MEDIUM)),
    of_trial("send-to", Trial(trials.read_and_publish, OURS, "send-to", MEDIUM)),
    of_trial("exactly-once", Trial(trials.read_and_publish, OURS, "exactly-once", SMALL)),
    of_trial("request-reply", Trial(trials.write_and_read, OURS, "request-reply", Load(2_000, concurrency=64))),
]

TELEMETRY = [
    of_trial("listen-with-metrics", Trial(trials.read, OURS_WITH_METRICS, "listen", LARGE)),
    of_trial("send-with-metrics", Trial(trials.write, OURS_WITH_METRICS, "send", Load(50_000))),
    of_trial("listen-with-spans", Trial(trials.read, OURS_WITH_SPANS, "listen", MEDIUM)),
    of_trial("send-with-spans", Trial(trials.write, OURS_WITH_SPANS, "send", MEDIUM)),
]

TLS = [
    of_trial("listen-tls", Trial(trials.read_over_tls, OURS_WITH_EXTRAS, "listen", LARGE, SECURE_KAFKA)),
    of_trial("send-tls", Trial(trials.write_over_tls, OURS_WITH_EXTRAS, "send", Load(100_000), SECURE_KAFKA)),
]
