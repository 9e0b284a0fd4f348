#include "coordinator/ops/doctor/diagnosis.h"

#include <sys/param.h>

#include "base/alloc.h"
#include "base/version.h"
#include "coordinator/text/json/json_text.h"

static void add_finding(void *context, const struct finding *finding) {
    struct record *record = context;
    record->findings = reallocate(record->findings, (size_t)record->count + 1, sizeof *finding);
    record->findings[record->count++] = *finding;
}

static void record_open(struct record *record, const char *name) {
    record->reporter = (struct reporter){.take = add_finding, .context = record};
    snprintf(record->name, sizeof record->name, "%s", name);
}

void diagnosis_open(struct diagnosis *diagnosis) {
    *diagnosis = (struct diagnosis){0};
    record_open(&diagnosis->group, "group");
}

void diagnosis_close(struct diagnosis *diagnosis) {
    for (int32_t i = 0; i < diagnosis->count; i++)
        free(diagnosis->nodes[i].findings);
    free(diagnosis->group.findings);
}

static void name_by_pid(struct record *record) {
    struct hello hello = record->hello;
    snprintf(record->name, sizeof record->name, "%.100s/%d", hello.host, hello.pid);
}

void diagnosis_add_node(struct diagnosis *diagnosis, const struct hello *hello) {
    INVARIANT(diagnosis->count < MAX_RANKS);
    struct record *added = &diagnosis->nodes[diagnosis->count++];
    added->hello = *hello;
    record_open(added, hello->host);
    for (struct record *other = diagnosis->nodes; other < added; other++) {
        if (strcmp(other->hello.host, hello->host) == 0) {
            name_by_pid(other);
            name_by_pid(added);
        }
    }
}

const char *record_fact(const struct record *record, const char *check, const char *subject) {
    for (int32_t i = 0; i < record->count; i++)
        if (strcmp(record->findings[i].check, check) == 0 &&
            strcmp(record->findings[i].subject, subject) == 0)
            return record->findings[i].value;
    return NULL;
}

/* The nodes, and then the group. */
static const struct record *record_at(const struct diagnosis *diagnosis, int32_t place) {
    return place < diagnosis->count ? &diagnosis->nodes[place] : &diagnosis->group;
}

int32_t diagnosis_count(const struct diagnosis *diagnosis, enum grade grade) {
    int32_t count = 0;
    for (int32_t place = 0; place <= diagnosis->count; place++) {
        const struct record *record = record_at(diagnosis, place);
        for (int32_t i = 0; i < record->count; i++)
            count += record->findings[i].grade == grade;
    }
    return count;
}

void diagnosis_print(const struct diagnosis *diagnosis, FILE *stream) {
    static const char *const GRADES[] = {"ok", "warn", "FAIL"};
    int width = 0;
    for (int32_t place = 0; place <= diagnosis->count; place++)
        width = MAX(width, (int)strlen(record_at(diagnosis, place)->name));
    for (int32_t place = 0; place <= diagnosis->count; place++) {
        const struct record *record = record_at(diagnosis, place);
        for (int32_t i = 0; i < record->count; i++) {
            const struct finding *finding = &record->findings[i];
            if (finding->text[0] != '\0')
                fprintf(stream, "%-4s  %-*s  %-9s  %s\n", GRADES[finding->grade], width,
                        record->name, finding->check, finding->text);
        }
        fputc('\n', stream);
    }
    int32_t failures = diagnosis_count(diagnosis, GRADE_FAILURE);
    int32_t warnings = diagnosis_count(diagnosis, GRADE_WARNING);
    fprintf(stream, "%d failure%s, %d warning%s\n", failures, failures == 1 ? "" : "s", warnings,
            warnings == 1 ? "" : "s");
}

static void put_record(struct buffer *out, const struct record *record) {
    static const char *const GRADES[] = {"ok", "warning", "failure"};
    struct buffer findings = {0}, facts = {0};
    for (int32_t i = 0; i < record->count; i++) {
        const struct finding *finding = &record->findings[i];
        if (finding->text[0] == '\0') {
            put_json(next_item(&facts), "{'check':%s,'subject':%s,'value':%s}", finding->check,
                     finding->subject, finding->value);
            continue;
        }
        put_json(next_item(&findings), "{'grade':%s,'check':%s,'text':%s", GRADES[finding->grade],
                 finding->check, finding->text);
        if (finding->measure > 0) {
            put_json(&findings, ",'measure':");
            put_float(&findings, finding->measure);
        }
        put_json(&findings, "}");
    }
    put_json(out, "'findings':");
    put_items(out, &findings);
    put_json(out, ",'facts':");
    put_items(out, &facts);
}

void diagnosis_print_json(const struct diagnosis *diagnosis, FILE *stream) {
    struct buffer out = {0}, nodes = {0};
    for (int32_t i = 0; i < diagnosis->count; i++) {
        const struct record *node = &diagnosis->nodes[i];
        put_json(next_item(&nodes), "{'host':%s,'pid':%d,'commit':%s,", node->hello.host,
                 node->hello.pid, hello_commit(&node->hello));
        put_record(&nodes, node);
        put_json(&nodes, "}");
    }
    put_json(&out, "{'version':%s,'commit':%s,", LOCKSTEP_VERSION, lockstep_commit());
    put_json(&out,
             "'failures':%d,'warnings':%d,'nodes':", diagnosis_count(diagnosis, GRADE_FAILURE),
             diagnosis_count(diagnosis, GRADE_WARNING));
    put_items(&out, &nodes);
    put_json(&out, ",'group':{");
    put_record(&out, &diagnosis->group);
    put_json(&out, "}}\n");
    fwrite(out.bytes, 1, out.length, stream);
    buffer_free(&out);
}
