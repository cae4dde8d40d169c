// RUN: planish-opt %s lower-convolutions | FileCheck %s
// RUN: planish-opt %s lower-convolutions assign-orders avx2-layouts separate-outputs | FileCheck %s --check-prefix=LAYOUT
!image = !graph.tensor<[s0, 4, 10, 10] float32>
!features = !graph.tensor<[s0, 32, 8, 8] float32>
!result = !graph.tensor<[s0, 32, 6, 6] float32>
!dense = !graph.tensor<[32, 4, 3, 3] float32>
!depthwise = !graph.tensor<[32, 1, 3, 3] float32>

// CHECK: graph.contraction {{.*}}<[1, 64 * s0, 36] float32>, !graph.tensor<[1, 36, 32] float32>)
// CHECK: graph.reduce sum {{.*}}<[s0, 32, 6, 6, 3, 3] float32> ->
// CHECK-NOT: graph.convolution

// Weights go into panels, and channels stay innermost until the output.
// LAYOUT: graph.copy {{.*}} -> <[1, 36, 32] float32 layout [0, (2, 16, 0), 1, (2, 1, 16)]>
// LAYOUT: %[[SUM:.*]] = graph.reduce {{.*}} -> <[s0, 32, 6, 6] float32 layout [0, 2, 3, 1]>
// LAYOUT-NEXT: %[[PLAIN:.*]] = graph.copy %[[SUM]] {{.*}} -> <[s0, 32, 6, 6] float32>
// LAYOUT-NEXT: graph.output 0, %[[PLAIN]]
%x = graph.input 0 : !image
%a = graph.constant 0 : !dense
%b = graph.constant 1 : !depthwise
%y = graph.convolution %x, %a {strides = array<i64: 1, 1>, dilations = array<i64: 1, 1>, groups = 1} : (!image, !dense) -> !features
%z = graph.convolution %y, %b {strides = array<i64: 1, 1>, dilations = array<i64: 1, 1>, groups = 32} : (!features, !depthwise) -> !result
graph.output 0, %z : !result
