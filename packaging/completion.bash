# shellcheck shell=bash
# Bash completion for hone's four programs. The words come from their --help, so none goes stale.

_hone_words() {
  local program=$1 current=$2 previous=$3 command=() first=2
  if [[ $program == *hone ]]; then
    if ((COMP_CWORD == 1)) && [[ $current != -* ]]; then
      "$program" --help | sed -n '/^Commands:/,/^$/s/^  \([a-z][a-z]*\).*/\1/p'
      return
    fi
    ((COMP_CWORD == 1)) || command=("${COMP_WORDS[1]}")
  fi
  case $previous in
    --target | --device) printf '%s\n' cpu cuda && return ;;
    --cache) printf '%s\n' warm cold model && return ;;
    show) printf '%s\n' schedule loops llvm asm cuda && return ;;
  esac
  [[ ${command[*]} == show ]] && first=3
  if [[ $current == -* ]]; then
    "$program" "${command[@]}" --help | grep -oE '^  (-.,)?--[a-z-]+' | grep -oE -- '--.*'
  elif ((COMP_CWORD == first)) && "$program" "${command[@]}" --help | grep -q '^  WORKLOAD'; then
    "$program" ops | sed -n 's/^\([a-z][a-z0-9_]*\) .*/\1/p'
    compgen -f -- "$current"
  fi
}

_hone() {
  local word
  COMPREPLY=()
  while read -r word; do
    [[ $word == "$2"* ]] && COMPREPLY+=("$word")
  done < <(_hone_words "${1/#\~/$HOME}" "$2" "$3" 2>/dev/null)
  return 0
}

complete -o default -o filenames -F _hone hone hone-coordinator hone-builder hone-runner
