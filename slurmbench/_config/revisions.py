"""`revisions`: a variant as it was at each of several commits."""

from __future__ import annotations

import functools
import shutil
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

from slurmbench._config.document import Document
from slurmbench._host.git import Commit, GitError, Repository
from slurmbench._model.plan import Revision
from slurmbench._model.variant import Holds, Variant

WORKTREE = "worktree"
MOST_REVISIONS = 1000


@functools.cache
def _scratch() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(prefix="slurmbench-revisions-")


def exported() -> Path:
    """Where the commits' files wait to be frozen. It is removed when the process ends."""
    return Path(_scratch().name).resolve()


def revisions_of(document: Document, name: str, variant: Variant) -> list[Revision]:
    at, paths = (
        ("variants", name, "revisions"),
        variant.paths(Holds.FILE, Holds.FUNCTION) + variant.paths(*Holds),
    )
    if not paths:
        raise document.error(at, "the variant has no files of its own")
    try:
        repository = Repository(paths[0] if paths[0].is_dir() else paths[0].parent)
    except GitError as error:
        raise document.error(at, f"{paths[0]} is in no git repository ({error})") from None
    named: dict[str, Commit | None] = {}
    for index, text in enumerate(variant.revisions):
        try:
            if ".." not in text:
                named[text] = None if text == WORKTREE else repository.commit(text)
            elif commits := repository.span(text):
                named |= {commit.short: commit for commit in commits}
            else:
                raise document.error((*at, index), f"the range {text} has no commit")
        except (GitError, IndexError):
            tip = "Give a commit, tag or branch, a range such as v1.0..HEAD, or `worktree`."
            raise document.error((*at, index), f"{repository.top} has no revision '{text}'", tip) from None
    if len(named) > MOST_REVISIONS:
        raise document.error(at, f"{len(named):,} revisions are over the limit of {MOST_REVISIONS:,}")
    try:
        tracks = functools.cache(repository.tracks)
        if not tracks(paths[0]):
            raise GitError(f"no commit has {paths[0]}")
        return list(_marking_repeats(_taken(repository, variant, named, tracks)))
    except GitError as error:
        raise document.error(at, str(error)) from None


def _taken(
    repository: Repository, variant: Variant, named: dict[str, Commit | None], tracks: Callable[[Path], bool]
) -> Iterator[Revision]:
    with tempfile.TemporaryDirectory(dir=exported()) as scratch:
        tree = Path(scratch, "tree")

        def under(root: Path) -> Variant:
            """A file that git does not keep, such as a library's header, is taken as it is now."""
            return variant.with_paths(
                lambda _, path: (
                    str(root / Path(path).relative_to(repository.top)) if tracks(Path(path)) else path
                )
            )

        for name, commit in named.items():
            if commit is None:
                yield Revision(name=name, subject="the files as they are now", variant=variant)
                continue
            repository.export(commit, tree)
            then, kept = under(tree), exported() / commit.id[:12]
            for folder in then.paths(Holds.FOLDER):
                folder.mkdir(parents=True, exist_ok=True)
            lacking = next((path for path in then.paths(*Holds) if not path.exists()), None)
            for path in () if lacking else (*then.paths(Holds.FOLDER), *then.frozen_files()):
                if path.is_relative_to(tree):
                    _copy(path, kept / path.relative_to(tree))
            yield Revision(
                name=name,
                subject=commit.subject,
                date=commit.date,
                variant=variant if lacking else under(kept),
                missing=str(lacking.relative_to(tree)) if lacking else None,
            )


def _copy(path: Path, target: Path) -> None:
    (target if path.is_dir() else target.parent).mkdir(parents=True, exist_ok=True)
    if not path.is_dir():
        shutil.copy2(path, target)


def _marking_repeats(revisions: Iterator[Revision]) -> Iterator[Revision]:
    first: dict[str, str] = {}
    for revision in revisions:
        same = (
            revision.name if revision.missing else first.setdefault(revision.variant.digest(), revision.name)
        )
        yield revision if same == revision.name else revision.model_copy(update={"same_as": same})
