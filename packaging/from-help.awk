# Fills the placeholders of a template with the commands and flags of `nicdra --help`, so that the man page
# and the completions cannot fall behind the program.
# usage: awk -v version=VERSION -f from-help.awk HELP_TEXT TEMPLATE

function rest(from, text) {
	for (text = ""; from <= NF; from++)
		text = text (text == "" ? "" : " ") $from
	return text
}

function roff(text) {
	gsub(/-/, "\\-", text)
	return text
}

function zsh(text) {
	gsub(/'/, "'\\''", text)
	gsub(/\[|\]|:/, "\\\\&", text)
	return text
}

function add(key, text) {
	filling[key] = filling[key] text
}

function add_flag(name, value, help, words, action, takers) {
	if (name in known)
		return
	known[name] = 1
	words = value
	gsub(/\|/, " ", words)
	action = value ~ /\|/ ? "(" words ")" : value == "DIR" ? "_directories" : value == "FILE" ? "_files" : " "
	add("FLAGS", name " ")
	add("ZSH_FLAGS", "\t'" name (value ? "=" : "") (help ? "[" zsh(help) "]" : ""))
	add("ZSH_FLAGS", (value ? ":" zsh(value) ":" action : "") "'\n")
	if (value)
		add("BASH_VALUES", "\t\t[" name "]='" words "'\n")
	if (match(help, /^for [a-z, ]+:/)) {
		takers = substr(help, 5, RLENGTH - 5)
		gsub(/,/, "", takers)
		add("BASH_TAKERS", "\t\t[" name "]='" takers "'\n")
	}
	if (help)
		add("MAN_FLAGS", ".TP\n\\fB" roff(name) "\\fR \\fI" value "\\fR\n" roff(help) "\n")
}

function add_command(field, usage) {
	for (field = 2; field <= NF && $field ~ /^(\[|-|[A-Z][A-Z])/; field++)
		usage = usage " " $field
	add("COMMANDS", $1 " ")
	add("ZSH_COMMANDS", "\t'" $1 ":" zsh(rest(field)) "'\n")
	add("MAN_COMMANDS", ".TP\n\\fB" $1 "\\fR" roff(usage) "\n" roff(rest(field)) "\n")
}

NR == FNR {
	if (/^[A-Z]/)
		section = $1
	else if (NF && section == "Commands:")
		add_command()
	else if (NF && section == "Examples:")
		add("MAN_EXAMPLES", roff(substr($0, 3)) "\n")
	else if (section == "Flags" && $1 ~ /^--[a-z-]+$/ && $2 ~ /^[A-Z:]+$|\|/)
		add_flag($1, $2, rest(3))
	else if (section == "Flags" && $1 ~ /^--[a-z-]+$/)
		add_flag($1, "", rest(2))
	help = help " " $0
	next
}

FNR == 1 {
	# Some switches appear only in a command's usage.
	while (match(help, /--[a-z][a-z-]*/)) {
		flag = substr(help, RSTART, RLENGTH)
		help = substr(help, RSTART + RLENGTH)
		add_flag(flag, "", "")
	}
	add("VERSION", version)
}

match($0, /@[A-Z_]+@/) {
	text = filling[substr($0, RSTART + 1, RLENGTH - 2)]
	$0 = substr($0, 1, RSTART - 1) substr(text, 1, length(text) - (text ~ /[ \n]$/)) substr($0, RSTART + RLENGTH)
}

{ print }
