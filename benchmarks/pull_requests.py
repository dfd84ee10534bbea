"""What following idle pull requests costs at GitHub, and how soon a failed check reaches the agent."""

import contextlib
import random
import time

from benchmarks.rows import row
from orca_controller.pull_requests.poller import POLL_SECONDS, POLL_VARIABLE
from orca_fleet import Fleet
from tests.lab import forges
from tests.lab.github import GitHub
from tests.lab.planner import Planner
from tests.lab.waiting import eventually

# A user's, both in points and in requests.
HOURLY_ALLOWANCE = 5000


def rows(lab, quick):
    count, polls, seconds = (3, 2, 1) if quick else (50, 5, POLL_SECONDS)
    with contextlib.closing(GitHub(lab)) as github:
        repo = forges.publish(lab, github)
        lab.env[POLL_VARIABLE] = f"{seconds:g}"
        lab.cli("controller", "start")
        with Fleet(lab.home) as fleet:
            planner = Planner(lab, fleet)
            for number in range(count):
                flags = ("--name", f"j{number}", "--prefer", "structured", "--hibernate-after", "1s", "--pr")
                told = f"TOLD={lab.laptop}/told"
                lab.cli("run", "--agent", "night", *flags, "--env", told, f"RUN echo x >file{number}")
                repo.job(forges.pull_request(lab, f"j{number}")["commit"], "test", "success")
            eventually(lambda: all(each.checks for each in fleet.pull_requests()), seconds=3 * seconds + 30)
            time.sleep(1.5 * seconds)
            points, requests, began = github.points, github.requests, time.monotonic()
            time.sleep(polls * seconds)
            to_share = 100 * 3600 / (time.monotonic() - began) / HOURLY_ALLOWANCE
            work = f"following {count} idle pull requests"
            yield row(
                f"{work}, GitHub's hourly points", "%", [(github.points - points) * to_share], at_most=10
            )
            yield row(f"{work}, hourly requests", "%", [(github.requests - requests) * to_share], at_most=10)

            whole, after_poll = [], []
            for pull in fleet.pull_requests()[: 1 if quick else 8]:
                time.sleep(random.uniform(0, seconds))
                requests, began, polled = github.requests, time.monotonic(), None
                repo.job(pull.commit, "test", "failure", log="It broke")
                while len(planner.told(pull.name)) < 2:
                    polled = polled or (github.requests > requests and time.monotonic())
                    time.sleep(0.02)
                whole.append((time.monotonic() - began) / seconds)
                after_poll.append(time.monotonic() - (polled or began))
            yield row(
                "from a failed check until a hibernated agent has it", "polls", whole, at_most=1, judged=max
            )
            yield row("of that, from the poll's first request", "s", after_poll)
