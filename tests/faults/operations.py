"""What a user does. Each operation starts witnesses under keys of their own, or acts on those."""

import json

# Long enough to be running still when the run ends, for a job that is to be stopped.
ENDLESS = 100_000
# The share of witnesses that leave work of every kind.
_BUSY = 0.25


class User:
    def __init__(self, history, dice):
        self.history, self.dice, self.rig, self.fleet = history, dice, history.rig, history.rig.fleet

    def _host(self):
        return self.dice.choice(self.rig.lab.hosts).name

    def _env(self, busy=None):
        if busy is None:
            busy = self.dice.random() < _BUSY
        return {"WITNESS_BUSY": "yes" if busy else "no"}

    def _perform(self, kind, keys, call, **details):
        return self.history.perform(kind, keys, call, twice=self.dice.random() < 0.3, **details)

    def _started(self, *kinds):
        """One of the last few."""
        done = [each for each in self.history.operations if each.kind in kinds and each.outcome == "ok"]
        return self.dice.choice(done[-6:]) if done else None

    def start(self, lines=None, busy=None, **options):
        key, dice = self.history.key(), self.dice
        argv = self.rig.counting(
            key, lines or dice.choice([1, 10, 40, 120, ENDLESS]), dice.choice([0, 0, 3, 77])
        )
        chosen = {
            "host": self._host(),
            "tty": dice.random() < 0.5,
            "name": dice.choice([key, None]),
            "cwd": dice.choice(["~", None]),
            "env": self._env(busy),
        }
        return self._perform(
            "start", [key], lambda once: self.fleet.run(argv, request_id=once, **chosen | options)
        )

    def fan_out(self):
        group, argv = self.history.key(), self.rig.counting("", self.dice.choice([1, 30]))
        options = {"name": group, "count": 2, "hosts": [self._host(), self._host()], "env": self._env()}
        keys = [f"{group}-1", f"{group}-2"]
        return self._perform(
            "fan_out", keys, lambda once: self.fleet.fan_out(argv, request_id=once, **options)
        )

    def agent(self, host=None, busy=None):
        key = self.history.key()
        env = {"WITNESS": key, **self._env(busy)}
        options = {"agent": "witness", "name": key, "host": host or self._host(), "env": env}
        return self._perform("agent", [key], lambda once: self.fleet.run(request_id=once, **options))

    def plan(self, hosts=None, busy=None, stumbling=False):
        """If it is `stumbling`, its first task fails once before the witness starts, and has a check."""
        name, dice = self.history.key(), self.dice
        needs = dice.choice([{"a": [], "b": ["a"], "c": ["b"]}, {"a": [], "b": [], "c": ["a", "b"]}])
        needs = {"a": [], "b": ["a"]} if hosts else needs
        text = ""
        for at, (task, before) in enumerate(needs.items()):
            argv = self.rig.counting(f"{name}-{task}", 1 if hosts else dice.choice([1, 15]))
            host = hosts[at] if hosts else dice.choice(["", self._host()])
            text += f'[[task]]\nid = "{task}"\nneeds = {json.dumps(before)}\n'
            if stumbling and not at:
                mark = self.rig.folder / f"{name}.stumbled"
                argv = ["sh", "-c", 'mkdir "$0" 2>/dev/null && exit 1; exec "$@"', str(mark), *argv]
                text += 'attempts = 2\ncheck = "true"\n'
            text += f'command = {json.dumps(argv)}\nhost = "{host}"\n'
            text += "".join(f'env.{variable} = "{value}"\n' for variable, value in self._env(busy).items())
        (path := self.rig.folder / f"{name}.toml").write_text(text)
        keys = [f"{name}-{task}" for task in needs]
        return self._perform(
            "plan", keys, lambda once: self.fleet.dispatch(path, request_id=once), name=name, needs=needs
        )

    def prompt(self, agent=None):
        if agent := agent or self._started("agent"):
            text = f"note {self.history.key()}"
            self._perform(
                "prompt",
                agent.keys,
                lambda once: self.fleet.prompt(agent.keys[0], f"{text}.", request_id=once),
                text=text,
            )

    def stopped_session(self, host, quirk=""):
        """Its name, which is also the prompt that was queued when it stopped. It is no witness."""
        name = self.history.key()
        env = {"FAKE_SESSION": name, "FAKE": quirk}
        options = {"host": host, "cwd": "~", "prefer": "structured", "env": env}
        self.fleet.run(agent="session", name=name, **options)
        self.fleet.prompt(name, "FLOOD")  # a turn that waits for a file
        self.fleet.prompt(name, name)
        self.fleet.stop(name, grace=1)
        return name

    def resume(self, name):
        """Once more if that fails and nothing runs, and with a retry of a prompt that it could not queue."""
        done = self.history.perform("resume", [], lambda once: self.fleet.resume(name, request_id=once))
        was_warned = any(f"could be queued for {name}:" in each for each in self.rig.notices)

        def has_its_prompt():
            if done.outcome != "ok" and self.fleet.job(name).verdict == "exited":
                self.fleet.resume(name)
            for prompt in self.fleet.prompts(name) if was_warned else ():
                self.fleet.retry_prompt(name, prompt.id)
            answers = [each for each in self.fleet.transcript(name) if each.text.endswith(f": {name}")]
            return len(answers) == 1 and not self.fleet.prompts(name)

        self.history.expected["its queued prompt"] = has_its_prompt

    def move(self, agent=None, host=None):
        if agent := agent or self._started("agent"):
            host = host or self._host()
            self._perform(
                "move", agent.keys, lambda once: self.fleet.move(agent.keys[0], host, request_id=once)
            )

    def stop(self, started=None):
        if started := started or self._started("start", "agent"):
            name = started.result.name
            self._perform("stop", started.keys, lambda once: self.fleet.stop(name, grace=1, request_id=once))

    def remove(self, started=None, pull=None):
        """Without a pull first, it has to refuse."""
        if started := started or self._started("start"):
            job = started.result.id
            if self.dice.random() < 0.5 if pull is None else pull:
                self._perform("pull", started.keys, lambda _: self.fleet.pull(job))
            self._perform(
                "remove", started.keys, lambda once: self.fleet.remove(job, worktree=True, request_id=once)
            )

    def follow(self):
        """Reads a job's output as it comes, through whatever happens."""
        if started := self._started("start"):
            pieces = []

            def read(_):
                pieces.clear()
                for piece in self.fleet.logs(started.result.id, follow=True):
                    pieces.append(piece)
                    if len(pieces) == 20:
                        return

            self.history.perform("follow", started.keys, read, pieces=pieces)

    def act(self):
        weights = {
            "start": 5,
            "fan_out": 1,
            "agent": 1,
            "plan": 1,
            "prompt": 5,
            "move": 1,
            "stop": 3,
            "remove": 2,
            "follow": 2,
        }
        getattr(self, self.dice.choices(list(weights), list(weights.values()))[0])()
