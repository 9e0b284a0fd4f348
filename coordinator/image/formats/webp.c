#include <webp/decode.h>
#include <webp/demux.h>

#include "coordinator/image/formats/exif.h"
#include "coordinator/image/formats/formats.h"

enum { LOSSLESS = 2 }; /* This is one of WebPBitstreamFeatures' formats. */

/* An animation's first frame is drawn on a transparent canvas, of which it may cover only a part.
 * The demuxer has checked that it lies inside. */
static struct status draw_frame(const WebPDemuxer *demuxer, const WebPIterator *frame,
                                struct bitmap *bitmap) {
    const WebPData *data = &frame->fragment;
    WebPBitstreamFeatures features;
    if (WebPGetFeatures(data->bytes, data->size, &features) != VP8_STATUS_OK)
        return status_error(STATUS_INVALID, "its first frame has no valid header");
    /* libwebp keeps a whole copy of a lossless image, and of a lossy one's alpha. Its Huffman
     * tables are not reserved for, since no header gives their number. */
    double library_bytes = features.format == LOSSLESS ? RGBA_CHANNELS
                           : features.has_alpha        ? RGBA_CHANNELS + 1
                                                       : 0;
    TRY(bitmap_reserve(bitmap, WebPDemuxGetI(demuxer, WEBP_FF_CANVAS_WIDTH),
                       WebPDemuxGetI(demuxer, WEBP_FF_CANVAS_HEIGHT), RGBA_CHANNELS,
                       library_bytes));
    size_t row_bytes = (size_t)bitmap->width * RGBA_CHANNELS;
    size_t skipped = frame->y_offset * row_bytes + (size_t)frame->x_offset * RGBA_CHANNELS;
    if (WebPDecodeRGBAInto(data->bytes, data->size, bitmap->pixels + skipped,
                           bitmap->height * row_bytes - skipped, (int)row_bytes) == NULL)
        return status_error(STATUS_INVALID, "its pixels do not decode");
    bitmap_blend_onto_white(bitmap);
    return status_ok();
}

struct status decode_webp(const uint8_t *file, size_t length, struct bitmap *bitmap) {
    WebPDemuxer *demuxer = WebPDemux(&(WebPData){file, length});
    WebPIterator frame;
    if (demuxer == NULL || !WebPDemuxGetFrame(demuxer, 1, &frame)) {
        WebPDemuxDelete(demuxer);
        return status_error(STATUS_INVALID, ENDS_EARLY ", or its chunks do not fit together");
    }
    struct status status = draw_frame(demuxer, &frame, bitmap);
    WebPDemuxReleaseIterator(&frame);
    WebPChunkIterator exif;
    if (WebPDemuxGetChunk(demuxer, "EXIF", 1, &exif)) {
        bitmap->orientation = exif_orientation(exif.chunk.bytes, exif.chunk.size);
        WebPDemuxReleaseChunkIterator(&exif);
    }
    WebPDemuxDelete(demuxer);
    return status;
}
