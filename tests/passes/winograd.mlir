// RUN: planish-opt %s winograd | FileCheck %s
!filter = !graph.tensor<[64, 64, 3, 3] float32>
!thin = !graph.tensor<[8, 64, 3, 3] float32>
!image = !graph.tensor<[s0, 64, 30, 30] float32>
!features = !graph.tensor<[s0, 64, 28, 28] float32>
!result = !graph.tensor<[s0, 8, 26, 26] float32>

// 49 tiles of 36 points each. With few channels the transforms would cost more than they save.
// CHECK-NOT: graph.convolution
// CHECK: graph.contraction {{.*}}<[36, 49 * s0, 64] float32>, !graph.tensor<[36, 64, 64] float32>)
// CHECK: graph.convolution {{.*}} -> !graph.tensor<[s0, 8, 26, 26] float32>
%x = graph.input 0 : !image
%a = graph.constant 0 : !filter
%b = graph.constant 1 : !thin
%y = graph.convolution %x, %a {strides = array<i64: 1, 1>, dilations = array<i64: 1, 1>, groups = 1} : (!image, !filter) -> !features
%z = graph.convolution %y, %b {strides = array<i64: 1, 1>, dilations = array<i64: 1, 1>, groups = 1} : (!features, !thin) -> !result
graph.output 0, %z : !result
