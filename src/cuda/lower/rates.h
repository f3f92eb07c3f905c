// The fitted half of the cost models. Each tactic counts its own work, and multiplies the counts by these, which are
// fitted to layers timed alone on an H100 (benchmarks/cuda_layers.cpp). For another GPU, its Pace scales them.
//
// Cycles are one multiprocessor's. Each fit has its own cycles per microsecond, which also absorbs what it leaves out:
// misses in the caches, bank conflicts, and kernels that run beside it. Where two kinds of work overlap, the longer
// counts in full and an "exposed" share of the shorter is added. The chain's rates are in tactics/chain/estimate.cpp,
// in the order in which its script fits them.
#pragma once

namespace pn::cuda::rates {

/// That H100: what NVIDIA states, and what the kernels of pace.cpp reach on it.
namespace reference {
inline constexpr double kMegahertz = 1980, kMultiprocessors = 132, kStatedGigabytesPerSecond = 3352;
inline constexpr double kMemoryBytesPerMicrosecond = 3.19e6, kCacheBytesPerMicrosecond = 7.1e6;
inline constexpr double kMultiplyAddsPerMicrosecond = 3.1e8, kMicrosecondsPerLaunch = 1.2;
/// What a kernel loses where it cannot start before the last one ends.
inline constexpr double kUnhiddenMicroseconds = 1.3;
}  // namespace reference

namespace streaming {
inline constexpr double kStartMicroseconds = 0.3;
inline constexpr double kBytesPerMicrosecond = 22e3;  // For each multiprocessor, between the L2 cache and memory.
inline constexpr double kInstructionsPerMicrosecond = 140e3;
}  // namespace streaming

namespace stem {
inline constexpr double kCyclesPerMicrosecond = 1700;
inline constexpr double kStartCycles = 900;
inline constexpr double kCyclesPerMma = 1.7;
inline constexpr double kCyclesPerTask = 8;
inline constexpr double kCyclesPerLoadedPixel = 0.3;
inline constexpr double kCyclesPerPooledElement = 0.17;
inline constexpr double kCyclesPerLoadRound = 800;
inline constexpr double kSaturatingThreads = 256;
inline constexpr double kContention = 1.15;
inline constexpr double kExposedBesideMemory = 0.4;
}  // namespace stem

namespace warp_product {
inline constexpr double kCyclesPerMicrosecond = 1700;
inline constexpr double kProductBytesPerCycle = 2370;  // Results times bytes of depth.
inline constexpr double kSharedBytesPerCycle = 150;
inline constexpr double kLoadedBytesPerCycle = 66;
inline constexpr double kStoredBytesPerCycle = 13;
inline constexpr double kEpilogueInstructionsPerCycle = 100;
inline constexpr double kCrowdedEpilogue = 1.15;  // Of a tile whose sums leave few registers.
inline constexpr double kExposed = 0.17;
inline constexpr double kStartCycles = 700;
inline constexpr double kCyclesPerStep = 20;
inline constexpr double kLoadLatencyCycles = 270;
inline constexpr double kJoinCycles = 40, kCyclesPerJoinedSum = 4.2;
inline constexpr double kMemoryBytesPerMicrosecond = 18e3;  // For each multiprocessor.
}  // namespace warp_product

namespace warpgroup_product {
inline constexpr double kCyclesPerMicrosecond = 1980;
inline constexpr double kStartCycles = 170, kPairCycles = 360, kCyclesPerTile = 170;
inline constexpr double kCyclesPerTurn = 1500;  // To drain the pipeline and fill it again.
inline constexpr double kRefillCycles = 1380;   // From freeing a stage until it is full again.
inline constexpr double kHandOverCycles = 170;  // From one team to the next.
inline constexpr double kLeastCyclesPerLine = 50;
inline constexpr double kWgmmaColumnsPerCycle = 2, kLoneWgmmaSlowdown = 1.05;
inline constexpr double kNarrowWgmmaCycles = 16.5,
                        kNarrowWgmmaColumnsPerCycle = 3.57;  // Shared memory is then the limit.
inline constexpr double kLeastBytesPerCopiedRow = 197;       // A shorter row costs as much.
inline constexpr double kLoadedBytesPerCycle = 75, kLoadedBytesPerCycleOnFullGpu = 59.5, kWeightsShareInPair = 0.44;
inline constexpr double kStoredBytesPerCycle = 25.4, kShortStoreSlowdown = 1.48;
inline constexpr double kOperandShare = 0.79, kOperandLatencyCycles = 216;  // Of what an epilogue loads.
inline constexpr double kEpilogueInstructionsPerCycle = 88, kEpilogueInstructionsPerCycleAlone = 66.5;
inline constexpr double kSlowdownPerSpilledRegister = 0.0175;
inline constexpr double kSplitCycles = 435, kSplitElementsPerCycle = 2.4;
inline constexpr double kExposedInMainLoop = 0.31, kExposedEpilogue = 0.97, kExposedEpilogueInTeams = 0.14;
inline constexpr double kExposedWeights = 0.6, kLastEpilogue = 1.16, kExposedBesideMemory = 0.41;
inline constexpr double kCrowdingMicroseconds = 0.4;
/// Of the whole GPU. The rate falls from the L2 cache's to the memory's as the tensors grow.
inline constexpr double kCacheBytesPerMicrosecond = 3.2e7, kMemoryBytesPerMicrosecond = 3.5e6;
inline constexpr double kBytesPerMicrosecondAtNoSize = 6.3e7, kRateLostPerByte = 1.5;
}  // namespace warpgroup_product

namespace thin {
inline constexpr double kMicrosecondsPerRound = 0.5, kMicrosecondsPerBlock = 0.4, kMicrosecondsPerStep = 0.05;
inline constexpr double kMicrosecondsPerDepth = 2.5e-4;  // That a lane takes in a step.
inline constexpr double kBytesPerMicrosecond = 42e3;     // For each multiprocessor.
inline constexpr double kExposed = 0.1;
}  // namespace thin

namespace decode {
inline constexpr double kStartMicroseconds = 1.5, kClusterMicroseconds = 0.3;
inline constexpr double kMicrosecondsPerRound = 1.5, kMicrosecondsPerWarp = 0.05;
}  // namespace decode

namespace batched_product {
inline constexpr double kCyclesPerMicrosecond = 1700;
inline constexpr double kStartCycles = 700;
inline constexpr double kLoadLatencyCycles = 600;
inline constexpr double kCyclesPerLoadedPair = 0.16;  // An element of each operand.
inline constexpr double kTensorCoreMultiplyAddsPerCycle = 500, kPlainMultiplyAddsPerCycle = 70;
inline constexpr double kCyclesPerResult = 0.15;
inline constexpr double kContention = 1.3;
}  // namespace batched_product

namespace library {
inline constexpr double kCallMicroseconds = 3;
inline constexpr double kMultiplyAddsPerMicrosecond = 2.4e6;  // In 16 bits, for each multiprocessor.
}  // namespace library

namespace direct {
inline constexpr double kInstructionsPerThread = 40, kInstructionsPerResult = 12, kInstructionsPerStep = 8;
inline constexpr double kInstructionsPerPooledElement = 3, kInstructionsPerMultiplyAdd = 4;
inline constexpr double kMicrosecondsPerInstruction = 1e-3;  // Of one thread.
inline constexpr double kMostUnrolledSteps = 27, kMicrosecondsPerLoopedStep = 0.03;
}  // namespace direct

namespace depthwise {
inline constexpr double kCyclesPerMicrosecond = 1750;
inline constexpr double kInstructionsPerLoad = 2.5, kInstructionsPerStore = 3, kCyclesPerAccess = 8;
inline constexpr double kLoadLatencyCycles = 450;
inline constexpr double kExposed = 0.25;
}  // namespace depthwise

namespace attention {
inline constexpr double kCyclesPerMicrosecond = 2150;
inline constexpr double kStartCycles = 900, kCyclesPerChunk = 300, kCyclesPerJoinedWarp = 25;
inline constexpr double kLoadedBytesPerCycle = 40;
inline constexpr double kProductCyclesPerKeyElement = 0.14, kSoftmaxCyclesPerKey = 5, kCyclesPerResultColumn = 4;
inline constexpr double kCyclesPerMappedInstruction = 0.8;  // For each key.
inline constexpr double kCyclesPerSharedMoment = 130;       // For each warp along the keys.
inline constexpr double kLoneWarpSlowdown = 1.5;
inline constexpr double kThreadsAtOnce = 256;
}  // namespace attention

namespace warpgroup_attention {
inline constexpr double kCyclesPerMicrosecond = 2430;
inline constexpr double kKeyElementsPerCycle = 32;  // Each is multiplied by 64 queries.
inline constexpr double kSoftmaxCyclesPerChunk = 42, kSoftmaxCyclesPerKey = 4.96, kLeastKeysOfSoftmax = 56;
inline constexpr double kFullMaskCyclesPerKey = 5, kRowMaskCyclesPerKey = 3.1;
inline constexpr double kLoadedBytesPerCycle = 51, kStraddlingBytesPerCycle = 16;
inline constexpr double kCyclesPerResultColumn = 17;
inline constexpr double kCyclesPerJob = 1150, kLatencyCyclesPerChunk = 135;
inline constexpr double kExposedInChunk = 0.24, kExposedInTurns = 0.167;
inline constexpr double kExposedProducts = 0.67, kExposedSoftmax = 0.57, kExposedLatency = 0.92;
inline constexpr double kUnevenPairs = 1.25;  // Where a head has an odd number of tiles, some blocks get two late ones.
}  // namespace warpgroup_attention

namespace plain_attention {
inline constexpr double kInstructionsPerMultiplyAdd = 12;
inline constexpr double kMicrosecondsPerKey = 0.1;
}  // namespace plain_attention

namespace recurrent {
inline constexpr double kCyclesPerMicrosecond = 1750;
inline constexpr double kCellCycles = 350, kClusterBarrierCycles = 450;
inline constexpr double kMultiplyAddsPerCycle = 80, kLoadedWeightsPerCycle = 16;
}  // namespace recurrent

namespace pixels {
inline constexpr double kOneKernelMicroseconds = 1.2, kTwoKernelsMicroseconds = 2.4;
inline constexpr double kBytesPerMicrosecond = 40e3;                 // For each multiprocessor.
inline constexpr double kShortRowBytes = 32, kShortRowShare = 0.75;  // What a row that fills no cache line costs.
inline constexpr double kMicrosecondsPerTurn = 0.35, kMicrosecondsPerThread = 4e-4;
inline constexpr double kMicrosecondsPerPartialSum = 2e-4, kMicrosecondsPerPartialMoment = 8e-4;
inline constexpr double kNormalizeMicroseconds = 1, kPassesToNormalize = 2.6, kPassesIfKept = 2.1;
inline constexpr double kExchangeMicroseconds = 0.5;  // Within a cluster.
inline constexpr double kPassesInCluster = 1.2;       // Of a norm, whose blocks there have half the registers.
}  // namespace pixels

namespace squeeze {
inline constexpr double kMicroseconds = 1.2;
inline constexpr double kPassesToApply = 2.6, kPassesIfKept = 2;
inline constexpr double kWeightsPerMicrosecond = 25e3, kMicrosecondsPerOwnWeight = 4e-3;
}  // namespace squeeze

namespace mlp {
inline constexpr double kCyclesPerMicrosecond = 1750;
inline constexpr double kStartCycles = 1200, kLatencyCyclesPerRound = 2000, kLatencyCyclesPerChunk = 150;
inline constexpr double kProductBytesPerCycle = 4096;  // Results times bytes of depth.
inline constexpr double kInstructionsPerCycle = 110, kInstructionsPerHidden = 4, kInstructionsPerInput = 3,
                        kInstructionsPerNormalized = 5;
inline constexpr double kLoadedBytesPerCycle = 50;
inline constexpr double kExposed = 0.9;  // Over the number of warpgroups.
inline constexpr double kExposedBesideMemory = 0.3;
}  // namespace mlp

namespace rows {
inline constexpr double kJoinMicroseconds = 0.3;
inline constexpr double kMicrosecondsPerUnusualWidth = 0.05;
inline constexpr double kMicrosecondsPerScatteredElement = 0.002, kMicrosecondsPerScatteredNormalized = 0.02;
}  // namespace rows

namespace top_k {
inline constexpr double kMicroseconds = 4, kOtherBlockMicroseconds = 0.2;
inline constexpr double kMicrosecondsPerInlinedElement = 2e-4;
inline constexpr double kMicrosecondsPerElement = 1.5e-4, kClusterMicroseconds = 0.4;
}  // namespace top_k

namespace pyramid {
inline constexpr double kCyclesPerMicrosecond = 2200;
inline constexpr double kStartMicroseconds = 0.3;
inline constexpr double kSharedBytesPerCycle = 128;
inline constexpr double kSectorsPerCycle = 36;  // Of the whole GPU. One multiprocessor moves one.
}  // namespace pyramid

}  // namespace pn::cuda::rates
