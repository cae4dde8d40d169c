// RUN: planish-opt %s merge-products | FileCheck %s
!rows = !graph.tensor<[1, s0, 8] float32>
!matrix = !graph.tensor<[1, 8, 8] float32>
!row = !graph.tensor<[8] float32>

// CHECK: %[[WEIGHTS:.*]] = graph.concat {{.*}} -> !graph.tensor<[1, 8, 16] float32>
// CHECK: graph.contraction %{{.*}}, %[[WEIGHTS]]
// CHECK: %[[BOTH:.*]] = graph.map add
// CHECK-NEXT: %[[FIRST:.*]] = graph.view %[[BOTH]] <[0, i1, i2]>
// CHECK-NEXT: %[[SECOND:.*]] = graph.view %[[BOTH]] <[0, i1, i2 + 8]>
// CHECK-NEXT: graph.output 0, %[[FIRST]]
// CHECK-NEXT: graph.output 1, %[[SECOND]]
%x = graph.input 0 : !rows
%a = graph.constant 0 : !matrix
%first = graph.contraction %x, %a : (!rows, !matrix) -> !rows
graph.output 0, %first : !rows
%b = graph.constant 1 : !matrix
%bias = graph.constant 2 : !row
%biases = graph.view %bias <[i2]> : !row -> !rows
%product = graph.contraction %x, %b : (!rows, !matrix) -> !rows
%second = graph.map add %product, %biases : (!rows, !rows) -> !rows
graph.output 1, %second : !rows

// This one keeps its epilogue.
// CHECK-NEXT: graph.contraction
// CHECK-NEXT: graph.map tanh
%c = graph.constant 3 : !matrix
%third = graph.contraction %x, %c : (!rows, !matrix) -> !rows
%squashed = graph.map tanh %third : (!rows) -> !rows
graph.output 2, %squashed : !rows
