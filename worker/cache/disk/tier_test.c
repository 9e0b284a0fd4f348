/* The disk tier on a disk that this test makes slow or full, by standing in for pread and pwrite.
 */
#include <errno.h>
#include <ftw.h>
#include <stdatomic.h>
#include <stdio.h>
#include <sys/uio.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/testing.h"
#include "worker/cache/disk/pacing.h"
#include "worker/cache/disk/testing/sample_cache.h"

/* The state of this shape has two parts. */
enum { LAYERS = 4, HEADS = 16, TOKENS = 600, LONG_ENOUGH_US = 120000000 };

static atomic_bool is_stalled, is_full;

/* The linker takes these for the C library's. */
ssize_t read_unless_stalled(int file, void *to, size_t bytes, off_t offset) __asm__("pread");
ssize_t write_unless_full(int file, const void *from, size_t bytes, off_t offset) __asm__("pwrite");

ssize_t read_unless_stalled(int file, void *to, size_t bytes, off_t offset) {
    while (atomic_load(&is_stalled))
        usleep(1000);
    return preadv(file, &(struct iovec){to, bytes}, 1, offset);
}

ssize_t write_unless_full(int file, const void *from, size_t bytes, off_t offset) {
    while (atomic_load(&is_stalled))
        usleep(1000);
    errno = ENOSPC;
    return atomic_load(&is_full) ? -1
                                 : pwritev(file, &(struct iovec){(void *)from, bytes}, 1, offset);
}

static struct {
    struct device device;
    struct sample_cache sample;
    struct disk_tier *tier;
    char *path;
} rig;

static struct cache_news finish(void) {
    struct cache_news news;
    finish_disk_work(rig.tier, LONG_ENOUGH_US);
    disk_tier_take_news(rig.tier, true, &news);
    return news;
}

static int set_up(void **state __attribute__((unused))) {
    const char *parent = getenv("TEST_TMPDIR");
    INVARIANT(asprintf(&rig.path, "%s/tier-XXXXXX", parent ? parent : "/tmp") > 0 &&
              mkdtemp(rig.path));
    device_open_cpu(&rig.device);
    assert_ok(sample_cache_open(&rig.sample, &rig.device, LAYERS, HEADS, TOKENS));
    assert_ok(disk_tier_open(&rig.tier, &rig.device, &rig.sample.cache, rig.path, 1));
    disk_tier_attach(rig.tier, &rig.sample.cache, UINT64_MAX);
    assert_int_equal(finish().levels.disks, 1);
    return 0;
}

static int remove_one(const char *path, const struct stat *info, int kind, struct FTW *place) {
    (void)info, (void)kind, (void)place;
    return remove(path);
}

static int tear_down(void **state __attribute__((unused))) {
    atomic_store(&is_stalled, false);
    atomic_store(&is_full, false);
    disk_tier_close(rig.tier);
    sample_cache_close(&rig.sample, &rig.device);
    rig.device.ops->close(&rig.device);
    int result = nftw(rig.path, remove_one, 4, FTW_DEPTH | FTW_PHYS);
    free(rig.path);
    return result;
}

static struct cache_news write_sample(void) {
    disk_tier_write(rig.tier, &rig.sample.label);
    return finish();
}

static void fetch_sample(void) {
    disk_tier_fetch(rig.tier, &(struct fetch){.label = rig.sample.label});
}

static void replace_sample(int32_t tokens) {
    sample_cache_close(&rig.sample, &rig.device);
    assert_ok(sample_cache_open(&rig.sample, &rig.device, LAYERS, HEADS, tokens));
}

TEST(an_entry_comes_back_whole_and_without_what_lay_past_its_end) {
    const struct store *store = &rig.sample.cache.store;
    size_t page_bytes = store->layout.page_bytes[0];
    size_t used = TOKENS % PAGE_TOKENS * (page_bytes / PAGE_TOKENS);
    char *point = duplicate(store->point_memory, store->layout.point_bytes, 1);
    char *pages = duplicate(store->arrays[0], store->pages, page_bytes);
    assert_int_equal(write_sample().levels.entries, 1);
    memset(store->point_memory, 1, store->layout.point_bytes);
    memset(store->arrays[0], 1, store->pages * page_bytes);
    fetch_sample();
    assert_int_equal(finish().fetch, FETCH_DONE);
    memset(pages + used, 0, page_bytes - used); /* The text's last page is the store's first. */
    assert_memory_equal(store->point_memory, point, store->layout.point_bytes);
    assert_memory_equal(store->arrays[0], pages, store->pages * page_bytes);
    free(point);
    free(pages);
}

/* A turn that waited for the disk would hang this test. */
TEST(a_stalled_disk_fails_a_fetch_and_its_late_pieces_are_not_used) {
    const struct store *store = &rig.sample.cache.store;
    write_sample();
    atomic_store(&is_stalled, true);
    fetch_sample();
    while (disk_tier_is_fetching(rig.tier))
        finish_disk_work(rig.tier, 1000);
    memset(store->point_memory, 0, store->layout.point_bytes);
    atomic_store(&is_stalled, false);
    struct cache_news news = finish();
    assert_true(news.fetch == FETCH_FAILED && news.counts.slow_reads == 1);
    assert_int_equal(*(const uint64_t *)store->point_memory, 0);
    fetch_sample();
    assert_int_equal(finish().fetch, FETCH_DONE);
}

TEST(a_point_that_is_forgotten_while_it_is_written_leaves_no_entry) {
    atomic_store(&is_stalled, true);
    disk_tier_write(rig.tier, &rig.sample.label);
    while (disk_tier_turn(rig.tier))
        continue;
    disk_tier_forget(rig.tier, rig.sample.label.point);
    atomic_store(&is_stalled, false);
    struct cache_news news = finish();
    assert_true(news.levels.entries == 0 && news.counts.written_bytes > 0);
}

TEST(after_a_full_disk_a_new_entry_takes_the_room_of_an_old_one) {
    uint64_t bytes = write_sample().levels.bytes;
    replace_sample(TOKENS + 1);
    atomic_store(&is_full, true);
    struct cache_news news = write_sample();
    assert_true(news.counts.failed_writes == 1 && news.levels.bytes == bytes);
    atomic_store(&is_full, false);
    assert_int_equal(write_sample().levels.bytes, bytes);
    fetch_sample();
    assert_int_equal(finish().fetch, FETCH_DONE);
}

#define ON_RIG(test) cmocka_unit_test_setup_teardown(test, set_up, tear_down)

int main(void) {
    const struct CMUnitTest tests[] = {
        ON_RIG(an_entry_comes_back_whole_and_without_what_lay_past_its_end),
        ON_RIG(a_stalled_disk_fails_a_fetch_and_its_late_pieces_are_not_used),
        ON_RIG(a_point_that_is_forgotten_while_it_is_written_leaves_no_entry),
        ON_RIG(after_a_full_disk_a_new_entry_takes_the_room_of_an_old_one),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
