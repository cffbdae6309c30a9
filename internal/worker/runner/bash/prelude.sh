# Bash reads this file before the script, as BASH_ENV. The job comes on descriptor 3, as words that
# end in NUL: the file in which to record a failure, NAME=value words, an empty word, and the arguments.
# Unlike a command line, a pipe takes any size and is hidden from other users.
unset BASH_ENV
IFS= read -r -d '' -u 3 _millrace_failure_file || exit 1
while IFS= read -r -d '' -u 3 _millrace_word && [[ -n $_millrace_word ]]; do
  export "${_millrace_word?}"
done
while IFS= read -r -d '' -u 3 _millrace_word; do
  set -- "$@" "$_millrace_word"
done
unset _millrace_word
exec 3<&- 4>&-

# _millrace_note records a status, a line, a file and a command. The last record counts.
_millrace_note() { printf '%s\0' "$@" >|"$_millrace_failure_file"; }

# The ERR trap does not see exit.
exit() {
  local status=${1:-$?}
  _millrace_note "$status" "${BASH_LINENO[0]}" "${BASH_SOURCE[1]-}" exit
  builtin exit "$status"
}

trap '_millrace_note "$?" "$LINENO" "${BASH_SOURCE[0]-}" "$BASH_COMMAND"' ERR
set -eE
