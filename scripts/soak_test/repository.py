"""The soak's repository, and the four invariants that must hold for it.

1. The user's repository and checkout change only in hive/<name>, and by a merge into `trunk`.
2. That branch gets only complete work, and a success has put all of the run's work there.
3. Without force no only copy of any work is deleted.
4. Each commit that `trunk` has been at passes verification, and its checkout is at its tip.

Each write contains a unique marker, `work-N`, that can be searched for in files and history.
"""

import itertools
import re
from pathlib import Path

SETUP_COMMAND = "sleep 0.1; echo setup-output > from-setup"
# Either of these files passes by itself, so two branches can each pass and fail together.
MERGE_VERIFY_COMMAND = "! { test -e left && test -e right; }"
_COMMIT_SCRIPT = "git add -A; git commit -qm Work"
_COMMANDS = [
    *["echo {marker} > {marker}"] * 4,
    *[f"echo {{marker}} > {{marker}}; {_COMMIT_SCRIPT}"] * 2,
    f"echo {{marker}} > shared; {_COMMIT_SCRIPT}; git merge other",
    "git merge --abort",
    "rm -f right; echo {marker} > left",
    "rm -f left; echo {marker} > right",
    "rm -f left right",
    "echo {marker} > {marker}; git stash -qu",
    "git checkout -qb {marker}",
]
# Only the subagent's refs: its clone also has copies of its siblings' branches.
_TIPS_SCRIPT = (
    "git for-each-ref --format='%(objectname)' refs/heads/{branch} 'refs/heads/work-*' refs/kept"
    "; git stash list --format='%H %P'"
)


class SoakRepository:
    def __init__(self, rig):
        self.rig, self._marker_numbers = rig, itertools.count()
        rig.commit_files({"shared": "base\n"})
        self._run_shell("git checkout -qb other; echo other > shared; git commit -qam Other")
        self._run_shell("git checkout -q main; echo uncommitted > shared")
        self._trunk_checkout = rig.root / "trunk"
        self._run_shell(f"git worktree add -q {self._trunk_checkout}")
        (self._trunk_checkout / "untracked").write_text("user\n")
        self._initial_state = self._snapshot_user_state()

    def choose_command(self, rng):
        return rng.choice(_COMMANDS).format(marker=f"work-{next(self._marker_numbers)}")

    def find_checkout_errors(self):
        return (
            []
            if self._snapshot_user_state() == self._initial_state
            else ["the user's repository changed"]
        )

    def find_trunk_errors(self):
        """Check invariant 4. No merge may be in progress."""
        errors = [
            f"{commit} on trunk fails verification"
            for commit in self._run_shell("git rev-list --first-parent trunk").split()
            if {"left", "right"} <= {*self._run_shell(f"git ls-tree --name-only {commit}").split()}
        ]
        script = "git status --porcelain; cat untracked; ls $(git rev-parse --git-dir)/*.lock"
        if (output := self._run_shell(script, self._trunk_checkout)) != "?? untracked\nuser\n":
            errors.append(f"the checkout of trunk is not at its branch: {output!r}")
        return errors

    def find_merge_errors(self, view):
        """Check that the branch is on trunk if and only if `view` reports a merge."""
        if commit := view.get("merged", {}).get("commit"):
            is_on_trunk = not self._run_shell(f"git rev-list {commit} ^trunk")
            expected_markers = self._search_markers(f"git ls-tree --name-only {view['branch']}")
            if not is_on_trunk or expected_markers - self._search_markers(
                f"git ls-tree --name-only {commit}"
            ):
                return [f"{view['name']} is merged, and trunk lacks its work"]
        elif view["changes"]["commits"] and not self._run_shell(
            f"git rev-list {view['branch']} ^trunk"
        ):
            return [f"{view['name']} is {view['state']}, and its work is on trunk"]
        return []

    def find_branch_errors(self, view):
        branch, errors = view["branch"], []
        if self._run_shell(f"git grep -l -e '^<<<<<<<' -e setup-output {branch}"):
            errors.append(f"{branch} has conflict markers, or setup's output")
        missing_markers = self._search_markers("grep -rh --exclude-dir=.git work- .", view["dir"])
        missing_markers -= self._search_markers(f"git grep -h work- {branch}")
        if view["state"] in ("done", "goal_reached") and missing_markers:
            errors.append(f"{branch} is {view['state']}, and lacks {missing_markers}")
        return errors

    def find_markers(self, view):
        """Return the markers in the files, refs and stashes of the worktree in `view`."""
        if not Path(view["dir"]).exists():
            return set()
        tips = _TIPS_SCRIPT.format_map(view)
        script = f"grep -rh --exclude-dir=.git work- .; git grep -h work- $({tips})"
        return self._search_markers(script, view["dir"])

    def tag_branch(self, view):
        self._run_shell(f"git tag landed/{view['name']} {view['branch']}")

    def find_removal_errors(self, view, markers):
        lost_markers = markers - self._search_markers(
            f"git log -m -p --ignore-missing landed/{view['name']} trunk"
        )
        return [f"removing {view['name']} lost {lost_markers}"] if lost_markers else []

    def list_leftovers(self):
        worktrees = self.rig.user_home.glob("hive-subagent-work/worktrees/*/*")
        return [*worktrees, *self._run_shell("git branch --list 'hive/*'").split()]

    def _snapshot_user_state(self):
        return self._run_shell(
            "git for-each-ref | grep -v -e /hive/ -e /landed/ -e /trunk; git diff"
            "; git fsck --no-dangling 2>&1; cd .git; cksum HEAD index config info/exclude; ls -A .."
        )

    def _search_markers(self, script, cwd=None):
        return set(re.findall(r"work-\d+", self._run_shell(script, cwd)))

    def _run_shell(self, script, cwd=None):
        return self.rig.run_command(["bash", "-c", script], cwd).stdout
