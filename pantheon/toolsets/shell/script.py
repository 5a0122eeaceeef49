"""The bash program that runs commands, and the saved state that passes from one to the next.

Each command runs in a fork of one lasting bash, so nothing that it does (`exit`, `set -e`,
`exec >file`, an unclosed quote) can harm the next. As it ends it reports its folder, variables and
functions, which the next fork loads.

A request is a line with a verb, a serial number and a size, then that much text and a NUL. Reports
go to standard error, and a marker with the serial number follows each request's output.
"""

import re

from pantheon.hosts import trees

ENVIRONMENT = {
    "TERM": "dumb",
    "NO_COLOR": "1",
    "PAGER": "cat",
    "GIT_PAGER": "cat",
    "EDITOR": "false",
    "VISUAL": "false",
    "GIT_EDITOR": "true",
    "GIT_TERMINAL_PROMPT": "0",
    "DEBIAN_FRONTEND": "noninteractive",
    "PYTHONUNBUFFERED": "1",
}

# Marks extend the host's own, so that ending the shell ends every command's daemons too.
SETUP = (
    trees.FUNCTIONS
    + r"""
exec 62>&2 2>/dev/null
__pn_marker=$1 __pn_family=$(ulimit -S -x) __pn_exports=$(compgen -e) __pn_state= __pn_groups=
[[ $__pn_family == ????????????000000 ]] && __pn_family=${__pn_family:0:12} || __pn_family=$2
__pn_save='{
  builtin set +aeuvx; builtin trap "" TERM USR2
  builtin unset __pn_save __pn_text _ BASH_COMMAND
  builtin printf "\0state builtin cd -- %q || builtin echo %q\n" "$PWD" \
    "[The folder $PWD is gone, so this ran in the workspace.]"
  builtin echo "builtin shopt -s ${BASHOPTS//:/ }"
  builtin umask -p; builtin declare -p; ((BASH_VERSINFO > 3)) || builtin export -p
  builtin declare -f; builtin declare -Fx; builtin alias -p
  builtin printf "#whole\0"
} >&62 2>/dev/null'
pantheon_request() {
  local LC_ALL=C size
  read -r __pn_verb __pn_serial size || return
  if ((BASH_VERSINFO > 4 && size > 0)); then  # Without a size, bash reads a byte at a time.
    IFS= read -rN "$size" __pn_text && read -rd '' size
  else IFS= read -rd '' __pn_text; fi
}
pantheon_done() {
  printf '%s%012d' "$__pn_marker" "$__pn_serial"; printf '\0end %s %s\0' "$__pn_serial" "$1" >&62
}
pantheon_stop() {
  local pids tries
  pids=$(pantheon_tree "$1" "$2"); [ -n "$pids" ] || return
  kill -s TERM $pids; kill -s CONT $pids
  for tries in 0.01 0.04 0.15 0.3 0.05 0.15; do
    # A bash that ignores TERM still reports its state when another signal ends it.
    [ $tries != 0.05 ] || kill -s USR2 $pids
    sleep $tries; pids=$(pantheon_tree "$1" "$2"); [ -n "$pids" ] || return
  done
  pantheon_kill "$1" "$2"
}
pantheon_leave() {
  pantheon_marked || for group in $__pn_groups; do kill -s KILL -- "-$group"; done
  pantheon_stop "$__pn_family[0-9]*[1-9][0-9]*" 0
}
pantheon_enter() {
  set +m; unset -f pantheon_{marked,tree,kill,request,done,stop,leave,enter}
  [ -z "$__pn_state" ] || unset $__pn_exports
  unset __pn_{marker,family,exports,groups,verb,serial,mark,leader} BASH_EXECUTION_STRING
}
trap pantheon_leave EXIT
shopt -s expand_aliases
set -m --
"""
)

# It is joined into one line so that bash numbers a command's own lines from 1.
LOOP = r"""
eval "$3";
while pantheon_request; do
  case $__pn_verb in
    state) __pn_state=$__pn_text;;
    stop) pantheon_stop "$__pn_mark" "$__pn_leader"; pantheon_done 143;;
    run)
      printf -v __pn_mark '%s%06d' "$__pn_family" $((__pn_serial % 999999 + 1));
      (
        ulimit -S -x "$__pn_mark"; trap : HUP INT TERM USR2;
        (
          pantheon_enter; eval "$__pn_state" 2>/dev/null; builtin unset __pn_state;
          builtin trap '{ builtin eval "${__pn_save-}"; } 2>/dev/null' EXIT;
          builtin eval "$__pn_text";
          { builtin set -- $?; builtin eval "${__pn_save-}"; builtin exit "$1"; } 2>/dev/null
        ) 2>&1;
        pantheon_done $?
      ) </dev/null &
      __pn_leader=$!; disown; [ -e /proc/self/limits ] || __pn_groups+=" $!";;
  esac;
done
""".replace("\n", " ")

_BASH_OWN = re.compile(
    rb"^(?:declare -\S+ )?(?:BASH(?:_(?!ENV=)[A-Z0-9_]+|OPTS|PID)?|COMP_WORDBREAKS|DIRSTACK"
    rb"|EPOCH(?:REALTIME|SECONDS)|E?UID|FUNCNAME|GROUPS|HISTCMD|LINENO|OPTIND|PIPESTATUS|PPID|PWD"
    rb"|S?RANDOM|SECONDS|SHELLOPTS|_)(?:=.*)?\n",
    re.MULTILINE,
)


def loadable(report: bytes) -> bytes | None:
    """Return reported state less what bash keeps for itself, or None if it was cut short."""
    return _BASH_OWN.sub(b"", report) if report.endswith(b"#whole") else None
