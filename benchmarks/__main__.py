"""Print the tables of docs/performance.md."""

import argparse

from benchmarks import calls, detection, exports, markers, registry, replicates, sampling, start_up
from benchmarks.tables import markdown

TABLES = {
    "hand-written": sampling.against_hand_written,
    "first-fits": sampling.first_fits,
    "jmbayes2": sampling.against_jmbayes2,
    "jmbayes2-large": lambda: sampling.against_jmbayes2((5000,)),
    "families": markers.by_family,
    "markers": markers.by_number,
    "calls": calls.by_size,
    "varied-calls": calls.by_model,
    "large-calls": calls.large_calls,
    "exports": exports.exports,
    "registry": registry.growth,
    "registry-large": lambda: registry.growth((200_000,)),
    "backends": registry.backends,
    "replicates": replicates.overhead,
    "start-up": start_up.whole_processes,
    "detection": detection.rates,
}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", help=f"any of {', '.join(TABLES)}; by default all")
    for name in parser.parse_args().tables or TABLES:
        print(f"## {name}\n\n{markdown(TABLES[name]())}\n", flush=True)
