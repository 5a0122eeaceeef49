"""Finding and ending everything that a program started.

A process tree is marked with a random value of RLIMIT_LOCKS. Linux has long ignored that limit,
shows it in /proc, and hands it down through fork, exec, setsid and `env -i` alike, so the mark
stays on daemons that have left their parent, group, session and environment behind. Elsewhere a
tree is a process group and its descendants.

The work is done in POSIX shell so that it runs on any host.
"""

import os
import signal

from pantheon.core.errors import did_you_mean
from pantheon.hosts.protocol import HostError

# A mark is a family of twelve digits, then six that let a shell tell its commands apart.
MEMBERS = 1_000_000

# bash and BusyBox call the limit -x, and dash -w.
SET_MARK = '{ ulimit -S -x "$1" || ulimit -S -w "$1"; } 2>/dev/null'

# Each function takes a regular expression for the mark, then the pid of the group's leader.
FUNCTIONS = r"""
pantheon_marked() { grep -qsE '^Max file locks +(unlimited|[0-9]{18}) ' /proc/self/limits; }
pantheon_tree() {
  if ! pantheon_marked; then
    [ "$2" -gt 1 ] || return 0
    ps -A -o pid= -o ppid= -o pgid= -o stat= | awk -v leader="$2" '
      $4 !~ /^Z/ { parent[$1] = $2; if ($1 == leader || $3 == leader) found[$1] = 1 }
      END {
        do { more = 0
          for (p in parent) if (!(p in found) && (parent[p] in found)) more = found[p] = 1
        } while (more)
        for (p in found) print p
      }'
    return
  fi
  seen=' '
  files=$(grep -lsE "^Max file locks +$1 " /proc/[0-9]*/limits)
  while [ -n "$files" ]; do
    parents=
    for pid in $files; do
      pid=${pid#/proc/}; pid=${pid%/*}
      case $seen in *" $pid "*) continue;; esac
      seen="$seen$pid "; parents="$parents|$pid"
      { read -r state <"/proc/$pid/stat"; } 2>/dev/null || continue
      case ${state##*) } in Z*|X*) ;; *) echo "$pid";; esac
    done
    [ -n "$parents" ] || break
    files=$(grep -lsE "^PPid:[[:space:]]+(${parents#|})\$" /proc/[0-9]*/status)
  done
}
pantheon_kill() {
  round=0
  while pids=$(pantheon_tree "$1" "$2"); [ -n "$pids" ] && [ $round -lt 20 ]; do
    kill -s KILL $pids 2>/dev/null
    round=$((round + 1))
    [ $round -lt 3 ] || sleep 0.05
  done
}
"""


def new_family() -> int:
    return 10**11 + int.from_bytes(os.urandom(8)) % (8 * 10**11)


def family_pattern(family: int) -> str:
    return f"{family}[0-9]{{6}}"


def signal_named(name: str) -> signal.Signals:
    """Return the signal for "INT", "sigint" or "2"."""
    known = {each.name.removeprefix("SIG"): each for each in signal.Signals}
    numbered = {str(each.value): each for each in signal.Signals}
    short = name.strip().upper().removeprefix("SIG")
    if found := known.get(short) or numbered.get(short):
        return found
    hint = did_you_mean(short, known) or " Use one such as INT, TERM or KILL."
    raise HostError(f"There is no signal {name!r}.{hint}")
