# Reads the tags that proto/messages/tags.h describes, for a writer that is named after this file:
#
#     awk -f read_tags.awk -f write_schema.awk HEADER...
#
# The writer finds messages[1..message_count], each with its c_type[message]; the attributes of the
# fields 1..field_count[message] in field[message, f, ATTRIBUTE]; and those of the envelope's bodies
# 1..body_count in body[b, ATTRIBUTE].

!/^#/ { source = source " " $0 }

function fail(reason) {
    print "read_tags.awk: " reason >"/dev/stderr"
    exit 1
}

function without_comments(text,    kept, start) {
    while ((start = index(text, "/*")) > 0) {
        kept = kept substr(text, 1, start - 1)
        text = substr(text, start + 2)
        text = substr(text, index(text, "*/") + 2)
    }
    return kept text
}

# Says whether the statement has this tag. If so, it sets `declaration` and `arguments`.
function has_tag(statement, tag) {
    if (!match(statement, tag "\\( ?"))
        return 0
    declaration = substr(statement, 1, RSTART - 1)
    arguments = substr(statement, RSTART + RLENGTH)
    sub(/\)[^)]*$/, "", arguments)
    return 1
}

# Removes the first of `arguments`, and returns it.
function next_argument(    argument) {
    argument = arguments
    sub(/,.*/, "", argument)
    sub(/^[^,]*,? ?/, "", arguments)
    return argument
}

# Removes an option from `arguments`, and returns what its parentheses hold.
function option(name, otherwise,    value) {
    if (!match(arguments, name "\\([^()]*\\)"))
        return otherwise
    value = substr(arguments, RSTART + length(name) + 1, RLENGTH - length(name) - 2)
    arguments = substr(arguments, 1, RSTART - 1) substr(arguments, RSTART + RLENGTH)
    return value
}

function declared_name(text) {
    sub(/ *(\[.*)?$/, "", text)
    sub(/.*[ *]/, "", text)
    return text
}

function add_field(member, is_pointer,    key, name, type) {
    key = message SUBSEP (++field_count[message])
    name = member
    sub(/.*\./, "", name)
    field[key, "member"] = member
    field[key, "is_pointer"] = is_pointer
    field[key, "number"] = next_argument()
    type = next_argument()
    field[key, "is_repeated"] = sub(/^repeated /, "", type)
    field[key, "type"] = type
    field[key, "name"] = name = option("AS", name)
    field[key, "label"] = option("LABEL", "\"" name "\"")
    field[key, "range"] = option("RANGE")
    field[key, "length"] = option("LENGTH")
    field[key, "count"] = option("COUNT")
    field[key, "items_per_count"] = sub(/PAIRS/, "", arguments) ? 2 : 1
    if (arguments !~ /^[, ]*$/)
        fail(message "." name " has an unknown option: " arguments)
    if (is_pointer && field[key, "count"] == "")
        fail(message "." name " needs a COUNT")
    sub(/\..*/, "", member)
    is_carried[message, member] = is_carried[message, field[key, "count"]] = 1
}

function add_bodies(statement,    kinds, count, k) {
    count = split(statement, kinds, "MESSAGE_")
    for (k = 2; k <= count; k++) {
        if (!has_tag(kinds[k], " WIRE_BODY"))
            fail("MESSAGE_" kinds[k] " needs a WIRE_BODY")
        body[++body_count, "kind"] = declaration
        body[body_count, "number"] = next_argument()
        body[body_count, "type"] = next_argument()
        body[body_count, "member"] = next_argument()
    }
}

# A member without a tag would silently stay behind, unless another member's tag carries it.
function check_untagged(    members, i) {
    for (i = split(untagged, members, ",") - 1; i > 0; i--)
        if (!((message, declared_name(members[i])) in is_carried))
            fail(c_type[message] " has no tag for " declared_name(members[i]))
    untagged = in_struct = ""
}

function read_statement(statement, previous) {
    if (previous ~ /WIRE_MESSAGE/ && index(statement, c_type[message] " {"))
        in_struct = 1
    if (has_tag(statement, "WIRE_MESSAGE")) {
        message = messages[++message_count] = next_argument()
        c_type[message] = arguments
    } else if (has_tag(statement, "WIRE_MEMBER")) {
        add_field(next_argument(), 0)
    } else if (has_tag(statement, "WIRE")) {
        add_field(declared_name(declaration), declaration ~ /\* ?[a-z0-9_]+ ?$/)
    } else if (statement ~ /WIRE_BODY/) {
        add_bodies(statement)
    } else if (statement ~ /^ ?[}]/) {
        check_untagged()
    } else if (in_struct && statement !~ /static_assert/) {
        untagged = untagged statement ","
    }
}

END {
    source = without_comments(source)
    gsub(/ +/, " ", source)
    statement_count = split(source, statements, ";")
    for (s = 1; s <= statement_count; s++)
        read_statement(statements[s], statements[s - 1])
}
