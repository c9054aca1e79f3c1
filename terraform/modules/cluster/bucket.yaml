AWSTemplateFormatVersion: "2010-09-09"
Description: The backups of an etcd-warden cluster. Deleting this stack leaves the bucket and its key in place.

Parameters:
  Deployment:
    Type: String
  OldVersionDays:
    Type: Number

Resources:
  Key:
    Type: AWS::KMS::Key
    DeletionPolicy: Retain
    UpdateReplacePolicy: Retain
    Properties:
      Description:
        Fn::Sub: Encrypts the backups of the etcd cluster ${Deployment}. They cannot be read without it.
      EnableKeyRotation: true
      KeyPolicy:
        Version: "2012-10-17"
        Statement:
          - Sid: LetIamPoliciesDecide
            Effect: Allow
            Principal:
              AWS:
                Fn::Sub: arn:${AWS::Partition}:iam::${AWS::AccountId}:root
            Action: kms:*
            Resource: "*"

  Backups:
    Type: AWS::S3::Bucket
    DeletionPolicy: Retain
    UpdateReplacePolicy: Retain
    Properties:
      BucketEncryption:
        ServerSideEncryptionConfiguration:
          - BucketKeyEnabled: true
            ServerSideEncryptionByDefault:
              SSEAlgorithm: aws:kms
              KMSMasterKeyID:
                Fn::GetAtt: [Key, Arn]
      VersioningConfiguration:
        Status: Enabled
      OwnershipControls:
        Rules:
          - ObjectOwnership: BucketOwnerEnforced
      PublicAccessBlockConfiguration:
        BlockPublicAcls: true
        BlockPublicPolicy: true
        IgnorePublicAcls: true
        RestrictPublicBuckets: true
      # No rule may expire a current object: only the supervisors know which backups are still needed.
      LifecycleConfiguration:
        Rules:
          - Id: ExpireOldVersionsAndBrokenUploads
            Status: Enabled
            ExpiredObjectDeleteMarker: true
            NoncurrentVersionExpiration:
              NoncurrentDays:
                Ref: OldVersionDays
            AbortIncompleteMultipartUpload:
              DaysAfterInitiation: 1

  TlsOnly:
    Type: AWS::S3::BucketPolicy
    DeletionPolicy: Retain
    UpdateReplacePolicy: Retain
    Properties:
      Bucket:
        Ref: Backups
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Sid: TlsOnly
            Effect: Deny
            Principal: "*"
            Action: s3:*
            Resource:
              - Fn::Sub: arn:${AWS::Partition}:s3:::${Backups}
              - Fn::Sub: arn:${AWS::Partition}:s3:::${Backups}/*
            Condition:
              Bool:
                aws:SecureTransport: "false"

Outputs:
  Bucket:
    Value:
      Ref: Backups
  KeyArn:
    Value:
      Fn::GetAtt: [Key, Arn]
