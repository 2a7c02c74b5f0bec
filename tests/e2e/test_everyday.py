"""Commands that stay in the sandbox need no approval, whatever shell syntax they use."""

from hive_subagent.testing import bash
from tests.support import require_program

COMMANDS = r"""
PYTHONPATH=src python3 -V 2>&1 | tail -3
ls -la && pwd
cat a.txt | wc -l
find . -name '*.txt' -exec wc -c {} \;
find . -name '*.txt' -print0 | xargs -0 cat
grep -rn one --include='*.txt' . || true
sed -i 's/one/uno/' a.txt
sed -n '1,2p' a.txt > b.txt
awk '{ print $1 }' a.txt | sort | uniq -c
for f in *.txt; do echo "$f"; done
i=0; while [ $i -lt 3 ]; do i=$((i + 1)); done
if [[ -f a.txt ]]; then echo yes; fi
case x in x) echo x ;; esac
echo $(date +%Y)
echo `whoami`
diff <(sort a.txt) <(sort a.txt)
cat <<< "here"
(cd src && ls)
{ echo a; echo b; } > c.txt
export A=1 && echo $A
env B=2 sh -c 'echo $B'
bash -c "echo nested"
eval "echo evaluated"
echo 'X=1' > vars.sh && . ./vars.sh && source vars.sh
f() { echo "$@"; }; f called
set -euo pipefail; true
trap 'echo bye' EXIT; true
echo {1..3} ${HOME:+set} $'a\tb'
a=(x y); echo "${a[@]}"
time true
timeout 5 sleep 0
nohup true > /dev/null 2>&1 &
sleep 0 & wait
sleep 9 & kill $!
mkdir -p build/out && touch build/out/x
cp -r build copy && mv copy moved
rm -rf moved
rm -rf $(echo build)
d=gone; mkdir $d; rm -rf "$d"/*; rmdir $d
ln -sf a.txt link && readlink link
chmod +x vars.sh && ./vars.sh
tar czf "$TMPDIR/t.tgz" src && tar tzf "$TMPDIR/t.tgz"
gzip -c a.txt | gunzip
t=$(mktemp) && echo x > $t && rm $t
cd "$(mktemp -d)" && touch x
tee out.log < a.txt
printf '%s\n' a b | tr a-z A-Z | paste -sd,
head -c 8 /dev/urandom | base64
sha256sum a.txt | cut -d' ' -f1
du -sh src; df -h .
stat a.txt
ps aux | head -3
cat /etc/os-release /proc/cpuinfo > /dev/null
ls /usr/bin | head -1; which git; command -v python3
printenv PATH
uname -a; nproc
perl -pi -e 's/uno/one/' a.txt
python3 -c "print(6 * 7)"
python3 -m json.tool package.json
python3 -m compileall -q src
PYTHONPATH=src python3 -m unittest -q test_m
python3 -m venv --without-pip .venv && . .venv/bin/activate && python -V
python3 -c "import tempfile, sqlite3; sqlite3.connect(tempfile.mktemp()).execute('create table t(a)')"
python3 -c "import socket; socket.create_server(('127.0.0.1', 0))"
node -e 'console.log(1)'
NODE_ENV=test node --check index.js
npm test
CI=1 npm run -s test -- --flag 2>&1 | tail -5
npm install --no-audit --no-fund
npm ls; npm config get registry
npm pack --dry-run
git status --short
git log --oneline | head -5
git diff --stat HEAD
git add -A && git commit -qm "Add: it's \"quoted\""
git commit --allow-empty -qm "$(printf 'Subject\n\nBody')"
git commit --amend --allow-empty --no-edit -q
git checkout -q -b side && echo side > a.txt && git commit -qam Side
git switch -q - && echo own > a.txt && git commit -qam Own
git rebase side || true
echo both > a.txt; git add a.txt && GIT_EDITOR=true git rebase --continue
GIT_SEQUENCE_EDITOR=: git rebase -i HEAD~1
git merge --no-edit side
git branch -D side
echo x >> a.txt; git stash -q && git stash pop -q
git diff > "$TMPDIR/p"; git restore a.txt && git apply "$TMPDIR/p"
git reset -q --hard
git clean -fdq src
git tag v1 && git describe --tags && git tag -d v1
git blame a.txt; git show HEAD:a.txt
git -C src -c core.pager=cat log -1
git grep -n both
git mv b.txt d.txt && git rm -q c.txt && git commit -qm Tidy
git revert --no-edit HEAD
git config user.name; git config --global color.ui never
git rev-parse --show-toplevel | xargs ls
cat .git/HEAD; ls .git/hooks
curl --version | head -1
""".strip().split("\n")  # noqa: E501
COMMANDS += [
    "cat > new.py <<'EOF'\nprint('$HOME')\nEOF\npython3 new.py",
    "python3 - <<EOF\n# a comment\nprint(1)\nEOF",
]


def test_common_shell_commands_need_no_approval(sandboxed_daemon):
    daemon = sandboxed_daemon
    require_program("npm")
    daemon.commit_files(
        {
            "a.txt": "one\ntwo\n",
            "index.js": "",
            "package.json": '{"name": "a", "version": "1.0.0", "scripts": {"test": "node ."}}',
            "src/test_m.py": "import unittest\nclass T(unittest.TestCase):\n def test(self): pass",
            ".gitignore": ".venv\n__pycache__\n",
        }
    )
    assert len(set(COMMANDS)) == 100
    results = daemon.collect_tool_results(*map(bash, COMMANDS), worktree=True)
    failures = {
        command: result
        for command, result in zip(COMMANDS, results, strict=True)
        if result.startswith("Exit code")
    }
    assert failures == {}
    assert not {"denied", "blocked"} & daemon.get_status("a").keys()
