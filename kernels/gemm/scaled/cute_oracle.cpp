/* tools/check_fragments runs this on the host. A CuTe layout takes a lane and the number of one of
 * its values to that value's place in the operand, counted down the rows first. */
#include <cstdio>

#include <cute/tensor.hpp>

#include <cute/atom/mma_traits_sm120.hpp>

#include "kernels/gemm/scaled/fragments.h"

namespace {

int checked, wrong;

void expect(const char *what, int lane, int place, int expected) {
    checked++;
    if (place == expected)
        return;
    wrong++;
    printf("%s: CuTe gives lane %d place %d, and fragments.h place %d\n", what, lane, place,
           expected);
}

/* A is `lines` rows of K, and B is `lines` columns of K. A word's values go from its low bits up.
 */
template <class Codes, class Scales>
void check_operand(const char *what, int lines, int k,
                   fragment_place (*word_place)(int32_t, int32_t), int32_t (*scale_lane)(int32_t)) {
    int word_values = k / MMA_WORDS;
    for (int line = 0; line < lines; line++) {
        for (int input = 0; input < k; input++) {
            fragment_place place = word_place(line, input / word_values);
            int value = place.reg * word_values + input % word_values, lane = scale_lane(line);
            expect(what, place.lane, Codes{}(place.lane, value), line + lines * input);
            expect(what, lane, Scales{}(lane, input), line + lines * input);
        }
    }
}

template <class Mma>
void check_mma(const char *what) {
    using traits = cute::MMA_Traits<Mma>;
    int k = cute::get<2>(typename traits::Shape_MNK{});
    check_operand<typename traits::ALayout, typename traits::SFALayout>(what, MMA_ROWS, k,
                                                                        a_word_place, a_scale_lane);
    check_operand<typename traits::BLayout, typename traits::SFBLayout>(what, MMA_COLUMNS, k,
                                                                        b_word_place, b_scale_lane);
    for (int at = 0; at < MMA_ROWS * MMA_COLUMNS; at++) {
        fragment_place place = sum_place(at % MMA_ROWS, at / MMA_ROWS);
        expect(what, place.lane, typename traits::CLayout{}(place.lane, place.reg), at);
    }
}

} // namespace

int main() {
    using namespace cute::SM120::BLOCKSCALED;
    using namespace cutlass;
    check_mma<SM120_16x8x32_TN_VS<float_e4m3_t, float_e4m3_t, float, float_ue8m0_t, 32>>("MXFP8");
    check_mma<SM120_16x8x64_TN_VS<float_e2m1_t, float_e2m1_t, float, float_ue4m3_t, 16>>("NVFP4");
    printf("%d places checked against CuTe, %d wrong\n", checked, wrong);
    return wrong != 0;
}
