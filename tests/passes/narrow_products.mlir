// RUN: planish-opt %s narrow-products | FileCheck %s
!a8 = !graph.tensor<[1, s0, 256] uint8>
!a = !graph.tensor<[1, s0, 256] float32>
!b8 = !graph.tensor<[1, 256, 64] int8>
!b = !graph.tensor<[1, 256, 64] float32>
!y = !graph.tensor<[1, s0, 64] float32>

// CHECK: %[[A:[0-9]+]] = graph.input 0
// CHECK: %[[B:[0-9]+]] = graph.input 1
// CHECK: %[[W:[0-9]+]] = graph.constant
%a8 = graph.input 0 : !a8
%b8 = graph.input 1 : !b8
%w8 = graph.constant 0 : !b8
%wide = graph.map cast %a8 : (!a8) -> !a
%zero = graph.splat(3.0) : !a
%a = graph.map sub %wide, %zero : (!a, !a) -> !a

// The zero point becomes a multiple of the weights' sums.
// CHECK: %[[SUMS:[0-9]+]] = graph.contraction %[[A]], %[[W]] {{.*}} int32>
// CHECK: graph.reduce sum
// CHECK: graph.map sub %[[SUMS]]
%w = graph.map cast %w8 : (!b8) -> !b
%y = graph.contraction %a, %w : (!a, !b) -> !y
graph.output 0, %y : !y

// A right operand that is no weight stays float.
// CHECK: %[[WIDE:[0-9]+]] = graph.map cast %[[B]] :
// CHECK: graph.contraction %{{[0-9]+}}, %[[WIDE]]
%b = graph.map cast %b8 : (!b8) -> !b
%z = graph.contraction %a, %b : (!a, !b) -> !y
graph.output 1, %z : !y
