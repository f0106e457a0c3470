-- +goose Up
CREATE TABLE workers (epoch BIGINT PRIMARY KEY);
