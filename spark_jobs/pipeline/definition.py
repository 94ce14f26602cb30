"""The jobs of a pipeline's file, each with the options that its command line would give.

The keys at the top of the file hold for every job that has such an option, unless its table gives
another value.
"""

import re
from argparse import Action, ArgumentParser, Namespace
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

from common.arguments import StrictParser
from common.settings import suggestion
from spark_jobs import options, places
from spark_jobs.errors import JobError
from spark_jobs.pipeline.document import KeyPath, PipelineDocument
from spark_jobs.pipeline.values import OptionWords

_KINDS = ("ingest", "aggregate", "transform", "join", "snapshot", "replay")
_OF_ALL_JOBS = ("master", "log-level", "maven-mirror", "connector-jars", "s3-endpoint")
_PAIRS = ("conf", "kafka-option")  # of which a job's own are added to the shared ones
_SESSION_SETTINGS = ("spark.sql.", "spark.databricks.", "spark.delta.")
_OPTION = re.compile(r"(?<![\w'-])--([a-z][a-z0-9-]*)")


@dataclass
class PipelineJob:
    name: str
    args: Namespace
    keys: dict[str, KeyPath]  # where in the file each of its options is
    document: PipelineDocument
    own_conf: list[tuple[str, str]] = field(default_factory=list)  # the end of `args.conf`
    after: list[str] = field(default_factory=list)  # the jobs that write what it reads

    def __str__(self) -> str:
        args = self.args
        source = vars(args).get("archive") or args.topic_pattern or ", ".join(args.topics)
        target = args.output or args.output_topic or f"the table {args.database.name}"
        after = f", after {', '.join(self.after)}" if self.after else ""
        return f"{self.name}: {args.job} from {source} into {target}{after}"

    @property
    def has_an_end(self) -> bool:
        return bool(self.args.once or self.args.job == "replay")

    def mistake(self, option: str | None, sentence: str) -> JobError:
        """Name the option's line, or else that of the job's table."""
        key = self.keys.get(option or "", ("jobs", self.name))
        return self.document.mistake(key, f"{self.name}: {sentence}")

    def explained(self, error: JobError) -> JobError:
        """A message for the command line, with the line of an option that it names."""
        said = str(error)
        blamed = re.match(r"argument --([\w-]+): ", said)
        named = [blamed[1]] if blamed else [n for n in _OPTION.findall(said) if n in self.keys]
        own = [name for name in named if len(self.keys[name]) > 1]
        said = re.sub(r"\bargument(?= --)", "", said).replace("  --", " --").strip()
        said = said.replace("the following arguments are required:", "the job needs")
        said = re.sub(r"one of the arguments (\S+) (.*) is required", r"it needs \1 or \2", said)
        return self.mistake(next(iter(own or named), None), _OPTION.sub(r"\1", said))


class _FileOption(NamedTuple):
    key: KeyPath
    words: list[str]


class _RaisingParser(StrictParser):
    def error(self, message: str) -> NoReturn:
        raise JobError(message)


def read(path: Path, *, once: bool) -> list[PipelineJob]:
    """The jobs of a file. `once` is the command line's, and holds for all of them."""
    return _DefinitionReader(PipelineDocument(path), once).jobs()


class _DefinitionReader:
    def __init__(self, document: PipelineDocument, once: bool) -> None:
        self._document = document
        self._once = once
        self._words = OptionWords(document)
        self._parser = _RaisingParser()
        parsers = options.add_jobs(self._parser).choices
        self._parsers = {kind: parsers[kind] for kind in _KINDS}
        self._actions = {kind: _actions(parser) for kind, parser in self._parsers.items()}
        self._unused: dict[str, None] = {}

    def jobs(self) -> list[PipelineJob]:
        top = dict(self._document.content)
        tables = top.pop("jobs", None)
        known = {name: each for of_kind in self._actions.values() for name, each in of_kind.items()}
        shared = self._options((), top, known)
        if not (tables and isinstance(tables, dict)):
            raise self._document.mistake(("jobs",), "each job needs a table, such as [jobs.orders]")
        self._unused = dict.fromkeys(shared)
        jobs = [self._job(name, table, shared) for name, table in tables.items()]
        for name in self._unused:
            raise self._document.mistake((name,), f"{name} does nothing, as no job here takes it")
        return jobs

    def _options(
        self, place: KeyPath, table: dict[str, Any], actions: dict[str, Action]
    ) -> dict[str, _FileOption]:
        found = {}
        for name, value in table.items():
            key = (*place, name)
            if name not in actions:
                raise self._document.mistake(key, self._why_unknown(key, value, actions))
            if place and name in _OF_ALL_JOBS:
                raise self._document.mistake(key, f"all jobs share {name}: move it to the top")
            found[name] = _FileOption(key, self._words.of(key, value, actions[name]))
        return found

    def _why_unknown(self, key: KeyPath, value: Any, actions: dict[str, Action]) -> str:
        name = key[-1]
        if any(name in each for each in self._actions.values()):
            return f"{name} is no option of this kind of job"
        known = [*actions, "jobs" if len(key) == 1 else "job"]
        if hint := suggestion(name.replace("_", "-").lstrip("-"), known):
            return f"there is no key {name!r}.{hint}"
        if len(key) == 1 and isinstance(value, dict | list):
            return f"there is no key {name!r}: a job is a table such as [jobs.orders]"
        return f"there is no key {name!r}" + (" at the top" if len(key) == 1 else "")

    def _job(self, name: str, table: Any, shared: dict[str, _FileOption]) -> PipelineJob:
        place = ("jobs", name)
        if not isinstance(table, dict):
            raise self._document.mistake(place, "each job needs a table, such as [jobs.orders]")
        if not re.fullmatch(r"[\w.-]{1,64}", name):
            raise self._document.mistake(place, "a job's name has up to 64 letters, digits and .-_")
        table = dict(table)
        kind = table.get("job", name)
        if kind not in _KINDS:
            key = (*place, "job") if "job" in table else place
            raise self._document.mistake(key, f"{name}: job must be one of {', '.join(_KINDS)}")
        table.pop("job", None)
        own = self._options(place, table, self._actions[kind])
        given = self._inherited(kind, shared, own) | own
        if self._once:
            given = {key: each for key, each in given.items() if key not in ("once", "interval")}
        words = [w for key in _PAIRS if key in own.keys() & shared for w in shared[key].words]
        words += [word for each in given.values() for word in each.words]
        keys = {key: each.key for key, each in given.items()}
        job = PipelineJob(name, Namespace(), keys, self._document)
        try:
            job.args = self._parser.parse_args([kind, *words, *["--once"] * self._once])
            options.settle(job.args)
        except JobError as error:
            raise job.explained(JobError(self._words.masked(str(error)))) from None
        if "conf" in own and own["conf"].words:
            job.own_conf = job.args.conf[-len(own["conf"].words) :]
        for setting, _ in job.own_conf:
            if not setting.startswith(_SESSION_SETTINGS):
                raise job.mistake("conf", f"all jobs share {setting}: move it to the top")
        return job

    def _inherited(
        self, kind: str, shared: dict[str, _FileOption], own: dict[str, _FileOption]
    ) -> dict[str, _FileOption]:
        """The shared options that mean something to a job, and contradict none of its own."""
        found = {name: each for name, each in shared.items() if name in self._actions[kind]}
        values = {
            name: "".join(each.words).partition("=")[2] for name, each in (found | own).items()
        }
        is_database = places.is_database(values.get("output", ""))
        applies = {
            "table-format": "output" in values and not is_database,
            "output-format": "output-topic" in values,
            "schema-registry": _asks_registry(values),
            "password-file": is_database,
            "s3-endpoint": any(places.is_on_s3(values.get(n, "")) for n in places.FOLDER_OPTIONS),
        }
        found = {name: each for name, each in found.items() if applies.get(name, True)}
        for name in found:
            self._unused.pop(name, None)
        for group in self._parsers[kind]._mutually_exclusive_groups:
            names = {each.option_strings[0][2:] for each in group._group_actions}
            if not names.isdisjoint(own):
                found = {name: each for name, each in found.items() if name not in names}
        return found


def _asks_registry(values: dict[str, str]) -> bool:
    """Whether a job with these options would read or write any record with a registry."""

    def has_schema(side: str) -> bool:
        names = (f"{side}{name}" for name in ("schema", "avro-schema", "schema-id"))
        return values.get(f"{side}format") in ("json", "text") or not values.keys().isdisjoint(
            names
        )

    is_described = has_schema("") or (has_schema("left-") and has_schema("right-"))
    is_plain = "output-topic" not in values or values.get("output-format", "json") == "json"
    return not (is_described and is_plain) or "registry" in map(
        values.get, ("left-format", "right-format")
    )


def _actions(parser: ArgumentParser) -> dict[str, Action]:
    """A job's options by their keys. argparse has no public way to list them."""
    return {each.option_strings[0][2:]: each for each in parser._actions if each.dest != "help"}
