# Prints the protobuf schema of what read_tags.awk has read.

END {
    print "syntax = \"proto3\";\n\npackage wire;\n"
    print "message Envelope {\n  uint64 epoch = 1;\n  oneof body {"
    for (b = 1; b <= body_count; b++)
        print "    " body[b, "type"] " " tolower(body[b, "kind"]) " = " body[b, "number"] ";"
    print "  }\n}"
    for (m = 1; m <= message_count; m++) {
        print "\nmessage " messages[m] " {"
        for (f = 1; f <= field_count[messages[m]]; f++) {
            key = messages[m] SUBSEP f
            type = (field[key, "is_repeated"] ? "repeated " : "") field[key, "type"]
            print "  " type " " field[key, "name"] " = " field[key, "number"] ";"
        }
        print "}"
    }
}
