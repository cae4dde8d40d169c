// RUN: planish-opt %s precision-f16 | FileCheck %s
!t = !graph.tensor<[1, 8, 8] float32>

// The signature keeps its types, and so does what a softmax reads.
// CHECK: graph.input 0 : <[1, 8, 8] float32>
// CHECK: graph.contraction {{.*}} {precision = "f16"} {{.*}} -> !graph.tensor<[1, 8, 8] float32 as float16>
// CHECK: graph.contraction {{.*}} {precision = "f16"} {{.*}} -> !graph.tensor<[1, 8, 8] float32>
// CHECK: graph.softmax {{.*}} -> <[1, 8, 8] float32 as float16>
// CHECK: graph.contraction {{.*}} {precision = "f16"} {{.*}} -> !graph.tensor<[1, 8, 8] float32>
%x = graph.input 0 : !t
%w = graph.constant 0 : !t
%hidden = graph.contraction %x, %w : (!t, !t) -> !t
%scores = graph.contraction %hidden, %w : (!t, !t) -> !t
%weights = graph.softmax %scores : !t -> !t
%y = graph.contraction %weights, %w : (!t, !t) -> !t
graph.output 0, %y : !t
