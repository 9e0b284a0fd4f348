# Prints the C of the codec that proto/codec.h declares, for what read_tags.awk has read.
#
# Each message gets three functions. put_X() makes protobuf-c's struct `wire` from the struct
# `plain`, take_X() checks `wire` and fills `plain`, and free_X() frees what take_X() allocated.

# Replaces each <attribute> with the current field's.
function filled(template,    attribute) {
    while (match(template, /<[a-z_]+>/)) {
        attribute = field[key, substr(template, RSTART + 1, RLENGTH - 2)]
        template = substr(template, 1, RSTART - 1) attribute substr(template, RSTART + RLENGTH)
    }
    return template
}

function add_put(template) { put_code = put_code "    " filled(template) "\n" }
function add_take(template) { take_code = take_code "    " filled(template) "\n" }
function add_free(template) { free_code = free_code "    " filled(template) "\n" }

# Converts one value, or one item of an array.
function convert_item(plain, wire, in_array,    type, take) {
    type = field[key, "type"]
    if (type == "string") {
        add_put(wire " = (char *)" plain ";")
        add_take("TRY(take_string(<label>, " wire ", " plain ", sizeof " plain "));")
    } else if (type == "bytes") {
        add_put("INVARIANT((size_t)" plain ".length <= sizeof " plain ".bytes);")
        add_put(wire " = (ProtobufCBinaryData){" plain ".length, (uint8_t *)" plain ".bytes};")
        add_take("TRY(check_length(\"bytes of \" <label>, " wire ".len, 0, sizeof " plain ".bytes));")
        add_take(plain ".length = take_bytes(" wire ", " plain ".bytes);")
    } else if (type in c_type) {
        add_put(wire " = put_<type>(&" plain ", blocks);")
        take = "take_<type>(" wire ", &" plain ")"
        if (in_array) {
            add_take("TRY(within_item(" take ", <label>, i));")
        } else {
            add_put("if (protobuf_c_message_get_packed_size(&" wire "->base) == 0) " wire " = NULL;")
            add_take("if (" wire " != NULL) TRY(" take ");")
        }
        add_free("free_<type>(&" plain ");")
    } else {
        add_put(wire " = " plain ";")
        if (field[key, "range"] != "")
            add_take("TRY(check_range(<label>, " wire ", <range>));")
        add_take(plain " = " wire ";")
    }
}

# Converts a repeated field that has `count` items, of which `plain` is the one at index i.
function convert_items(plain, count) {
    add_put("wire->n_<name> = " count ";")
    add_put("wire-><name> = new_block(blocks, wire->n_<name>, sizeof *wire-><name>);")
    add_put("for (size_t i = 0; i < wire->n_<name>; i++) {")
    add_take("for (size_t i = 0; i < wire->n_<name>; i++) {")
    add_free("for (size_t i = 0; i < " count "; i++) {")
    convert_item(plain, "wire-><name>[i]", 1)
    add_put("}")
    add_take("}")
    add_free("}")
}

# Checks the length of an array on the wire, makes room for it, and returns its plain length.
function prepare_array(wire_length,    room, count) {
    room = field[key, "is_pointer"] ? "MAX_MESSAGE_BYTES" : "CAPACITY(plain-><member>)"
    if (field[key, "length"] != "")
        add_take("TRY(check_length(\"<name>\", " wire_length ", <length>));")
    add_take("TRY(check_length(\"<name>\", " wire_length ", 0, " room "));")
    if (field[key, "count"] == "")
        return room
    count = "(size_t)plain-><count> * <items_per_count>"
    if (field[key, "is_pointer"])
        add_take("plain-><member> = allocate(" wire_length ", sizeof *plain-><member>);")
    else
        add_put("INVARIANT(" count " <= " room ");")
    # The first of the arrays that share a count sets it.
    if (!count_uses[message, field[key, "count"]]++)
        add_take("plain-><count> = (int32_t)(" wire_length " / <items_per_count>);")
    add_take("TRY(check_count(\"<name>\", " wire_length ", " count "));")
    return count
}

function convert_field(    count, first_column) {
    if (message in has_columns) {
        add_take("TRY(check_count(\"<name>\", wire->n_<name>, count));")
        convert_items("plain[i].<member>", "count")
    } else if (field[key, "is_repeated"]) {
        convert_items("plain-><member>[i]", prepare_array("wire->n_<name>"))
    } else if (!field[key, "is_pointer"]) {
        convert_item("plain-><member>", "wire-><name>", 0)
    } else if (field[key, "type"] == "bytes") {
        count = prepare_array("wire-><name>.len")
        add_put("wire-><name> = (ProtobufCBinaryData){" count ", plain-><member>};")
        add_take("take_bytes(wire-><name>, plain-><member>);")
    } else {
        first_column = field[field[key, "type"], 1, "name"]
        count = prepare_array("(wire-><name> ? wire-><name>->n_" first_column " : 0)")
        add_put("if (" count " > 0) wire-><name> = put_<type>(plain-><member>, " count ", blocks);")
        add_take("if (wire-><name> != NULL)")
        add_take("    TRY(status_within(take_<type>(wire-><name>, plain-><member>, " count "), <label>));")
    }
    if (field[key, "is_pointer"]) {
        add_free("free(plain-><member>);")
        add_free("plain-><member> = NULL, plain-><count> = 0;")
    }
}

# protobuf-c calls the descriptor of SplitTiming wire__split_timing__descriptor.
function descriptor(name) {
    gsub(/[A-Z]/, "_&", name)
    return "wire_" tolower(name) "__descriptor"
}

function define(signature, code) {
    print "__attribute__((unused)) static " signature ";"
    definitions = definitions "\nstatic " signature " {\n    (void)plain;\n" code "}\n"
}

function convert_message(    f, wire, plain) {
    put_code = take_code = free_code = ""
    for (f = 1; f <= field_count[message]; f++) {
        key = message SUBSEP f
        convert_field()
    }
    wire = "Wire__" message " *"
    plain = c_type[message] " *plain" (message in has_columns ? ", size_t count" : "")
    define(wire "put_" message "(const " plain ", struct buffer *blocks)",
           "    " wire "wire = new_message(blocks, &" descriptor(message) ");\n" put_code "    return wire;\n")
    define("struct status take_" message "(const " wire "wire, " plain ")",
           "    (void)wire;\n" take_code "    return status_ok();\n")
    define("void free_" message "(" plain ")", free_code)
}

function convert_bodies(    b, plain, wire, tag, kind, names) {
    put_code = take_code = free_code = ""
    for (b = 1; b <= body_count; b++) {
        plain = body[b, "member"] == "" ? "message" : "&message->" body[b, "member"]
        wire = "envelope->" tolower(body[b, "kind"])
        tag = "WIRE__ENVELOPE__BODY_" body[b, "kind"]
        kind = "MESSAGE_" body[b, "kind"]
        add_put("case " kind ": envelope->body_case = " tag ";")
        add_put("    " wire " = put_" body[b, "type"] "(" plain ", blocks); break;")
        add_take("case " tag ": message->kind = " kind ";")
        add_take("    *status = take_" body[b, "type"] "(" wire ", " plain "); return true;")
        add_free("case " kind ": free_" body[b, "type"] "(" plain "); break;")
        names = names "    case " kind ": return \"" body[b, "kind"] "\";\n"
    }
    print "void codec_put_body(const struct message *message, Wire__Envelope *envelope, struct buffer *blocks) {"
    print "    switch (message->kind) {\n" put_code "    }\n}\n"
    print "bool codec_take_body(const Wire__Envelope *envelope, struct message *message, struct status *status) {"
    print "    switch (envelope->body_case) {\n" take_code "    default: return false;\n    }\n}\n"
    print "void message_free(struct message *message) {"
    print "    switch (message->kind) {\n" free_code "    }\n}\n"
    print "const char *message_kind_name(enum message_kind kind) {"
    print "    switch (kind) {\n" names "    }"
    print "    invariant_broken(__FILE__, __LINE__, \"the message has a kind\");\n}"
}

END {
    # An array whose field is one message travels as that message's columns.
    for (m = 1; m <= message_count; m++)
        for (f = 1; f <= field_count[messages[m]]; f++)
            if (field[messages[m], f, "is_pointer"] && !field[messages[m], f, "is_repeated"])
                has_columns[field[messages[m], f, "type"]] = 1
    print "#include \"proto/codec.h\"\n"
    for (m = 1; m <= message_count; m++) {
        message = messages[m]
        convert_message()
    }
    print definitions
    convert_bodies()
}
