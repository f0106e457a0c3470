# shellcheck shell=bash
# Loaded into the shell that runs the cells. main.py describes the descriptors.

set +o history +o histexpand
unset HISTFILE MAILCHECK

# Writes out commands that rebuild this shell's state, for the shell that replaces it after `exit` or
# a failure under `set -e`.
__caisson_save() {
    set +eux
    local IFS=$'\n' __caisson_name
    printf '#saved\n'
    for __caisson_name in $(compgen -v); do
        case $__caisson_name in
        BASH* | COMP_* | EPOCH* | __caisson_* | DIRSTACK | FUNCNAME | GROUPS | HISTCMD | IFS) ;;
        LINENO | PIPESTATUS | RANDOM | SECONDS | SRANDOM | EUID | PPID | SHELLOPTS | UID | _) ;;
        *) declare -p "$__caisson_name" ;;
        esac
    done
    shopt -p extglob globstar nullglob dotglob
    declare -f
    alias -p
    umask -p
    printf 'builtin cd -- %q\n' "$PWD"
}

trap '{ __caisson_save >|/dev/fd/59; } 2>/dev/null' EXIT
