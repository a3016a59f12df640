# Completion for ptctl(1). Commands and flags are read from its help.

_ptctl_sessions() {
	"$1" status 2>/dev/null | sed -n 's/^\([^ ]*\): [a-z]*$/\1/p'
}

# _ptctl_choices PTCTL COMMAND CURRENT PREVIOUS: fails where a file name belongs.
_ptctl_choices() {
	case $4 in
	--source) echo auto hw soft sample ;;
	--mode) echo full snapshot ;;
	--embed) echo auto all none ;;
	--on | on) echo crash fail exit call: slow: ;;
	--pid) printf '%s\n' /proc/[0-9]* | cut -d/ -f3 ;;
	--unit) systemctl list-units --type=service --plain --no-legend 2>/dev/null | cut -d' ' -f1 ;;
	-o | --output | --cgroup | --only | --skip | --root) return 1 ;;
	-e | --event | --filter | --size | --memory | --cpu | --name | --timeout) ;;
	*)
		if [[ $3 == -* ]]; then
			"$1" "$2" --help 2>/dev/null | grep -oE -e '--[a-z][a-z-]+'
			echo --help
		elif [[ $2 == record || ($2 == exec && $4 != exec) ]]; then
			return 1
		elif [[ $2 == show || $2 == debug ]]; then
			"$1" traces 2>/dev/null | sed -n 's|.*/||p'
		elif [[ $4 == "$2" && $2 != traces && $2 != doctor ]]; then
			_ptctl_sessions "$1"
		fi
		[[ $2 != snapshot ]] || echo on
		;;
	esac
}

_ptctl() {
	local ptctl=$1 current=$2 previous=$3 choices
	if ((COMP_CWORD == 1)); then
		choices="$("$ptctl" --help | sed -n 's/^  \([a-z]\+\) .*/\1/p') --help --version"
	elif [[ $previous == -- ]]; then
		mapfile -t COMPREPLY < <(compgen -c -- "$current")
		return
	elif [[ " ${COMP_WORDS[*]:0:COMP_CWORD} " == *' -- '* ]] ||
		! choices=$(_ptctl_choices "$ptctl" "${COMP_WORDS[1]}" "$current" "$previous"); then
		compopt -o default 2>/dev/null
		COMPREPLY=()
		return 0
	fi
	# A trace or a core may also be a file.
	[[ ${COMP_WORDS[1]} != show && ${COMP_WORDS[1]} != debug ]] || compopt -o default 2>/dev/null
	# Not compgen -W, which would expand the names that ptd lists.
	local -a words
	local word
	read -r -d '' -a words <<<"$choices" || true
	COMPREPLY=()
	for word in "${words[@]}"; do
		[[ $word != "$current"* ]] || COMPREPLY+=("$word")
	done
}

complete -F _ptctl ptctl
